// Describes elements, and updates the page in place to match the descriptions.
// Text only ever enters the page as text nodes, so it cannot become markup.

const byId = (id) => document.getElementById(id);
const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** What an element should look like. Descriptions of one `kind` can share an element. */
class Description {
  constructor(selector, { key, ...properties }, children) {
    Object.assign(this, { selector, properties, children: present(children) });
    this.kind = JSON.stringify([selector, key, Object.keys(properties)]);
  }
}

/**
 * Describe an element, as in `h("p.note", {title}, ...children)`. The properties may be left out.
 * A `key` among them tells the element from similar siblings, which may come, go or move.
 */
function h(selector, ...children) {
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  return new Description(selector, properties, children);
}

/**
 * Make an element's content match these descriptions, texts and nodes. The elements that are
 * already there are reused, so they keep their focus, scroll position and selected text.
 */
function fill(parent, ...children) {
  const spare = Map.groupBy(parent.filled ?? [], (node) => node.kind);
  const before = parent.filled ?? [];
  parent.filled = present(children).map((child) => {
    if (child instanceof Node) return child;
    const kind = child instanceof Description ? child.kind : "text";
    return update(spare.get(kind)?.shift() ?? Object.assign(create(child), { kind }), child);
  });
  const staying = new Set(parent.filled);
  for (const node of before) if (!staying.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of parent.filled) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
  return parent;
}

function create(child) {
  if (!(child instanceof Description)) return new Text();
  const [tag, ...classes] = child.selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  // A handler that is assigned would cancel its event by returning false, so these are listeners.
  for (const name of Object.keys(child.properties).filter((name) => name.startsWith("on"))) {
    element.addEventListener(name.slice(2), (event) => element.described[name](event));
  }
  return element;
}

function update(node, child) {
  if (node instanceof Text) {
    if (node.data !== String(child)) node.data = child;
    return node;
  }
  fill(node, child.children);
  for (const [name, value] of Object.entries(child.properties)) {
    const leftToReader = name === "open" && node.described;
    if (!name.startsWith("on") && !leftToReader && node[name] !== value) node[name] = value;
  }
  node.described = child.properties;
  return node;
}

/** Fill the element with this id, and hide it if there is no content. */
function fillSection(id, content) {
  fill(byId(id), content).hidden = !content;
}

/** Run `change`. If it moves the focused element or removes it, focus it or what held it. */
function keepingFocus(change) {
  const holders = [];
  for (let at = document.activeElement; at; at = at.parentElement) holders.push(at);
  change();
  if (document.activeElement !== holders[0]) focusOn(holders.find((at) => at.isConnected));
}

function focusOn(element) {
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

function head(title, note, ...controls) {
  return [h("div.head", h("h2", title), controls), note && h("p.note", note)];
}

/** Title a section that shows one run at a time. */
const ofRun = (title) => (comparing ? `${title} · ${shown.run.name}` : title);

const empty = (why) => h("p.empty", why);

/** Describe a menu that calls back with the option chosen. There is none for a single option. */
function menu(label, options, chosen, changed) {
  if (options.length < 2) return null;
  const onchange = (event) => changed(options[event.target.selectedIndex]);
  const properties = { ariaLabel: label, selectedIndex: options.indexOf(chosen), onchange };
  const select = h("select", properties, options.map((option) => h("option", option)));
  return h("label", { key: label }, label, select);
}

function checkbox(label, checked, changed, key = label) {
  const onchange = (event) => changed(event.target.checked);
  return h("label", { key }, h("input", { type: "checkbox", checked, onchange }), label);
}

/** List names and values, without the pairs that lack a value. */
function facts(pairs, style = "facts") {
  const given = pairs.filter((pair) => pair && present([pair[1]]).length);
  const entry = ([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value));
  return h(`dl.${style}`, given.map(entry));
}

/** Describe a table. Each column has a `title` and a `cell` function, and may be aligned `left`. */
function simpleTable(columns, items, keyOf) {
  const cells = (tag, content) => columns.map((c) => h(c.left ? `${tag}.left` : tag, content(c)));
  const rows = items.map((item) => h("tr", { key: keyOf(item) }, cells("td", (c) => c.cell(item))));
  return h("table", h("thead", h("tr", cells("th", (c) => c.title))), h("tbody", rows));
}

function dot(colour) {
  return h("span.dot", { style: `background: ${colour}` });
}

/** Show a trial, and bring its panel into view where that does not follow the reader. */
function choose(trial) {
  show(trial);
  const panel = byId("trial");
  panel.scrollTop = 0;
  if (getComputedStyle(panel).position !== "sticky") panel.scrollIntoView({ block: "nearest" });
}

function trialLinks(trials) {
  return trials.map((trial, index) => [
    index > 0 && ", ",
    h("button.link", { key: trial.id, onclick: () => choose(trial) }, trial.id),
  ]);
}
