// Making elements. Text only ever enters the page as text nodes, so it cannot become markup.

const byId = (id) => document.getElementById(id);
const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `h("p.note", {title}, ...children)`. The properties may be left out. */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(properties)) {
    // As listeners, since a handler that is assigned cancels its event by returning false.
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element[name] = value;
  }
  return fill(element, children);
}

const controlName = (control) => control.ariaLabel ?? control.closest("label, th")?.textContent;

/** Replace an element's content. The focus stays on the same control, or else on the element. */
function fill(element, ...children) {
  const focused = element.contains(document.activeElement) && document.activeElement;
  const name = focused && controlName(focused);
  element.replaceChildren(...present(children));
  if (focused && focused !== document.activeElement) {
    const controls = [...element.querySelectorAll(focused.tagName)];
    const same = controls.find((each) => each === focused || (name && controlName(each) === name));
    focusOn(same ?? element);
  }
  return element;
}

function focusOn(element) {
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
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
