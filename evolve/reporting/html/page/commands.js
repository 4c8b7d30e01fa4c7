// What to type to take a trial further, or to find out why it failed.

/** The text of the last button that was pressed to copy something, and what came of it. */
const copied = { text: null, outcome: null };

function copyButton(text, label = "Copy") {
  const onclick = async ({ currentTarget: { previousSibling: line } }) => {
    try {
      await navigator.clipboard.writeText(text);
      change(copied, { text, outcome: "Copied" });
    } catch {
      // A page that is served over plain HTTP has no clipboard.
      if (line) getSelection().selectAllChildren(line);
      change(copied, { text, outcome: line ? "Press Ctrl+C" : text });
    }
  };
  return h("button.link", { onclick, title: text }, copied.text === text ? copied.outcome : label);
}

/** Describe a line of text with a button that copies it. */
function copyable(text, what) {
  // It goes in pieces, so that a line never breaks inside a flag.
  const line = h(`samp.${what}`, text.split(/(?<= )(?=--)/).map((piece) => h("span", piece)));
  return h("div.copyable", line, copyButton(text));
}

function command(title, text, note) {
  return part(title, h("div", copyable(text, "command"), h("p.note", note)));
}

function nextCommand(trial) {
  const { argument, where } = trial.run;
  const target = `${argument} --trial ${trial.id}`;
  if (!trial.stored) return command("Its weights were not kept", `evolve retrain ${target}`, where);
  const note = `${where} It writes the folder “model” where you run it.`;
  return command("Take this model away", `evolve export ${target} --out model`, note);
}

function afterFailure({ log, rerun, run }) {
  const python = "Call it in Python, with what the run was given in place of the dots.";
  const none = "There is no file: the trial printed nothing, or its run was read from a bucket.";
  return [
    command("Run it again, alone", rerun, rerun.startsWith("evolve.") ? python : run.where),
    part("Its log", log ? copyable(log, "path") : h("p.note", none)),
  ];
}
