// The leaderboard's filter: words to look for, and comparisons such as flops<50M.

const COMPARISONS = {
  "<": (a, b) => a < b,
  "<=": (a, b) => a <= b,
  ">": (a, b) => a > b,
  ">=": (a, b) => a >= b,
  "=": (a, b) => a === b,
  "!=": (a, b) => a !== b,
};

/** The number in `50M`, `90%` or `1e-3`, or NaN. */
function parseNumber(text) {
  const suffixes = [...SUFFIXES, ["%", 0.01]];
  const [suffix, scale] = suffixes.find(([s]) => text.endsWith(s.toLowerCase())) ?? ["", 1];
  const digits = text.slice(0, text.length - suffix.length);
  return digits ? significant(Number(digits) * scale, 15) : NaN;
}

/** A test of trials, which holds where every term of `query` does. */
function parseFilter(query, columns) {
  const terms = query.toLowerCase().replace(/\s*(<=|>=|!=|<|>|=)\s*/g, "$1").match(/\S+/g) ?? [];
  const tests = terms.map((term) => {
    const [, name, sign, given] = term.match(/^(.+?)(<=|>=|!=|<|>|=)(.*)$/) ?? [];
    const column = columns.find(({ title }) => title.toLowerCase() === name);
    if (!column) return (trial) => wordsOf(trial).includes(term);
    if (!given) return () => true; // still being typed
    const number = parseNumber(given);
    return (trial) => {
      const value = column.value(trial);
      if (value === null) return sign === "!=";
      const numeric = typeof value === "number";
      return COMPARISONS[sign](numeric ? value : value.toLowerCase(), numeric ? number : given);
    };
  });
  return (trial) => tests.every((test) => test(trial));
}

function wordsOf(trial) {
  const words = [comparing ? trial.run.name : "", trial.id, trial.state, trial.error];
  return (trial.words ??= [...words, ...trial.genes].join("\n").toLowerCase());
}
