// Making elements. Text only ever enters the page as text nodes, so it cannot become markup.

const byId = (id) => document.getElementById(id);
const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `h("p.note", {title}, ...children)`. The properties may be left out. */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  return fill(element, children);
}

function fill(element, ...children) {
  element.replaceChildren(...present(children));
  return element;
}

function head(title, note, ...controls) {
  return [h("div.head", h("h2", title), controls), note && h("p.note", note)];
}

/** The title of a section that shows one run at a time. */
const ofRun = (title) => (comparing ? `${title} · ${shown.run.name}` : title);

const empty = (why) => h("p.empty", why);

/** A menu that calls back with the position chosen. There is none for a single option. */
function menu(label, options, chosen, changed) {
  if (options.length < 2) return null;
  const select = h("select", { ariaLabel: label }, options.map((option) => h("option", option)));
  select.selectedIndex = chosen;
  select.onchange = () => changed(select.selectedIndex);
  return h("label", label, select);
}

function checkbox(label, checked, changed) {
  const onchange = (event) => changed(event.target.checked);
  return h("label", h("input", { type: "checkbox", checked, onchange }), label);
}

/** Names and values, without the pairs that lack a value. */
function facts(pairs, style = "facts") {
  const given = pairs.filter((pair) => pair && present([pair[1]]).length);
  return h(`dl.${style}`, given.map(([name, value]) => h("div", h("dt", name), h("dd", value))));
}

function dot(colour) {
  return h("span.dot", { style: `background: ${colour}` });
}

/** Show a trial, and bring its panel into view where that does not follow the reader. */
function choose(trial) {
  show(trial);
  const panel = byId("trial");
  if (getComputedStyle(panel).position !== "sticky") panel.scrollIntoView({ block: "nearest" });
}

function trialLinks(trials) {
  return trials.map((trial, index) => [
    index > 0 && ", ",
    h("button.link", { onclick: () => choose(trial) }, trial.id),
  ]);
}
