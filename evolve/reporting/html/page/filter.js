// The filter's language: words to look for and comparisons such as flops<50M, joined by and, or.

const SIGNS = { "==": "=", "≤": "<=", "≥": ">=", "≠": "!=" };
const MIRRORED = { "<": ">", "<=": ">=", ">": "<", ">=": "<=", "=": "=", "!=": "!=" };
const JOINTS = { and: "and", "&&": "and", "&": "and", ",": "and", or: "or", "||": "or", "|": "or" };
const SIGN = /[<>=!]*[<>=]|[≤≥≠]/.source;
// A comma between digits belongs to the number, unless a comparison such as 0.1<lr starts after it.
const INNER_COMMA = /(?<=\d),(?=\d{3}(?![\d.])|\d(?![\w.%-]*\s*[<>=≤≥]))/.source;
const WORD = `&&|\\|\\||(?:[^\\s,<>=!≤≥≠&|]|!(?!=)|${INNER_COMMA})+|\\S`;
const TOKEN = new RegExp(`^(?:(${SIGN})|["“]([^"”]*)["”]|'([^']*)'|(${WORD})|\\s)`);
const NUMBER = /^([-+]?(?:[1-9]\d{0,2}(?:[,_]\d{3})+|\d*)(?:\.\d*)?(?:e[-+]?\d+)?)([kmgt%]?)$/;

/** Split a query into signs, joints and texts. Each of `phrases` is one text, even unquoted. */
function tokensOf(query, phrases) {
  const tokens = [];
  for (let start = 0; start < query.length; ) {
    const rest = query.slice(start);
    const ends = (phrase) => /^($|[\s,<>=!≤≥≠&|])/.test(rest.slice(phrase.length));
    const phrase = phrases.find((each) => rest.toLowerCase().startsWith(each) && ends(each));
    const found = phrase ? [rest.slice(0, phrase.length)] : rest.match(TOKEN);
    const [all, sign, double, single, word] = found;
    const place = { start, end: (start += all.length) };
    const joint = Object.hasOwn(JOINTS, word?.toLowerCase()) && JOINTS[word.toLowerCase()];
    const text = double ?? single ?? word ?? all;
    if (sign) tokens.push({ ...place, sign: SIGNS[sign] ?? sign });
    else if (joint) tokens.push({ ...place, joint });
    else if (all.trim()) tokens.push({ ...place, word, text });
  }
  return tokens;
}

/** Group tokens into lists of terms, split at "or". Signs hold a term's tokens together. */
function termsOf(tokens) {
  const alternatives = [[]];
  tokens.forEach((token, index) => {
    const before = tokens[index - 1];
    const joined = before && !before.joint && !token.joint && (before.sign || token.sign);
    if (token.joint === "or") alternatives.push([]);
    else if (joined) alternatives.at(-1).at(-1).push(token);
    else if (!token.joint) alternatives.at(-1).push([token]);
  });
  return alternatives.filter((terms) => terms.length);
}

/** Read the number in `50M`, `250,000`, `90%` or `1e-3`, as `column` counts it, or NaN. */
function parseNumber(text, column) {
  const [, digits, suffix] = text.match(NUMBER) ?? [];
  if (!/\d/.test(digits ?? "")) return NaN;
  const inPercent = everyTrial.some((trial) => column.value(trial) > 1);
  const suffixes = [...SUFFIXES, ["%", inPercent ? 1 : 0.01]];
  const [, scale] = suffixes.find(([each]) => each.toLowerCase() === suffix) ?? [];
  const number = Number(digits.replace(/[,_]/g, ""));
  return scale ? significant(number * scale, 15) : number;
}

/** Why a term was not understood. */
class Unclear extends Error {}

function comparison(column, sign, given) {
  const text = given.toLowerCase();
  const number = parseNumber(text, column);
  const ordering = sign !== "=" && sign !== "!=";
  if (Number.isNaN(number) && (ordering || !textsOf(column).length)) {
    throw new Unclear(`“${given}” is not a number such as 0.001, 1e-3, 250,000 or 50M`);
  }
  const isEqual = (value) => value === number || value?.toLowerCase?.() === text;
  const isBeyond = (value) =>
    typeof value === "number" && (sign[0] === "<" ? value < number : value > number);
  return (trial) => {
    const values = valuesOf(column, trial);
    // A value that is copied from a row finds that row, though the row rounds it.
    const asShown = column.value(trial) !== null && cellText(column, trial).toLowerCase() === text;
    const equal = asShown || values.some(isEqual);
    if (!ordering) return equal === (sign === "=");
    return (equal && sign.endsWith("=")) || values.some(isBeyond);
  };
}

function textsOf(column) {
  const distinct = () => [...new Set(everyTrial.flatMap((trial) => valuesOf(column, trial)))];
  return (column.texts ??= distinct().filter((value) => typeof value === "string"));
}

function columnCalled(name) {
  const alike = ({ title }) => title.toLowerCase() === name.toLowerCase();
  return boardColumns.find(({ title }) => title === name) ?? boardColumns.find(alike);
}

function noColumn(name) {
  const pairs = (text) =>
    [...` ${text.toLowerCase()}`].map((letter, n, all) => letter + (all[n + 1] ?? " "));
  const likeness = (title) =>
    pairs(name).filter((pair) => pairs(title).includes(pair)).length - title.length / 100;
  const titles = boardColumns.map(({ title }) => title);
  const [nearest = ""] = titles.sort((a, b) => likeness(b) - likeness(a));
  const hint = likeness(nearest) > name.length / 3 ? ` (did you mean ${nearest}?)` : "";
  return new Unclear(`no column is called “${name}”${hint}`);
}

/** Make a test of trials from one word, one comparison, or a chain such as 0.001<lr<0.01. */
function testOf(term) {
  if (term.some(({ word }) => /^(not$|!|\([^)]*$|[^(]*\)$)/i.test(word ?? ""))) {
    throw new Unclear("there are no brackets and no “not”; use != or quote the text");
  }
  if (term.some((token, index) => Boolean(token.sign) !== (index % 2 === 1)) || term.at(-1).sign) {
    throw new Unclear("a comparison needs a column, a sign and a value");
  }
  if (term.length === 1) return (trial) => wordsOf(trial).includes(term[0].text.toLowerCase());
  const tests = [];
  for (let index = 1; index < term.length; index += 2) {
    const [{ text: left }, { sign }, { text: right }] = term.slice(index - 1, index + 2);
    if (!MIRRORED[sign]) throw new Unclear(`${sign} is none of <, <=, >, >=, = and !=`);
    if (columnCalled(left)) tests.push(comparison(columnCalled(left), sign, right));
    else if (columnCalled(right)) tests.push(comparison(columnCalled(right), MIRRORED[sign], left));
    else throw noColumn(NUMBER.test(left.toLowerCase()) ? right : left);
  }
  return (trial) => tests.every((test) => test(trial));
}

/** Make a test of trials from the terms that are understood, with remarks on the others. */
function parseFilter(query) {
  const known = boardColumns.flatMap((column) => [column.title, ...textsOf(column)]);
  const phrases = known.filter((text) => /\S[\s,<>=!&|]/.test(text)).map((t) => t.toLowerCase());
  const remarks = [];
  const understood = (term) => {
    const written = query.slice(term[0].start, term.at(-1).end);
    try {
      const test = testOf(term);
      if (!everyTrial.some(test)) remarks.push(`No trial matches “${written}”.`);
      return test;
    } catch (error) {
      if (!(error instanceof Unclear)) throw error;
      remarks.push(`“${written}” was not understood, and is left out: ${error.message}.`);
      return [];
    }
  };
  const alternatives = termsOf(tokensOf(query, phrases.sort((a, b) => b.length - a.length)))
    .map((terms) => terms.flatMap(understood))
    .filter((tests) => tests.length);
  const matches = (trial) =>
    !alternatives.length || alternatives.some((tests) => tests.every((test) => test(trial)));
  return { matches, remarks };
}

function wordsOf(trial) {
  const words = [comparing ? trial.run.name : "", trial.id, trial.origin, trial.error];
  return (trial.words ??= [...words, ...standings(trial), ...trial.genes].join("\n").toLowerCase());
}

/** Work out which trials meet the filter's `query` and, with `front`, lie on a front. */
function applyFilter() {
  const { matches, remarks } = parseFilter(filter.query);
  const kept = everyTrial.filter((trial) => (trial.pareto || !filter.front) && matches(trial));
  Object.assign(filter, { remarks, kept: new Set(kept) });
}

function setFilter(changes) {
  Object.assign(filter, changes);
  applyFilter();
  change(board, { page: 0 });
}
