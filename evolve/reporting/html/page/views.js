// A chart's options and zoom, which outlast filtering and new data.

class View {
  /** The range that the reader has zoomed to, by the name of the axis. */
  zoom = {};
  #chosen = {};
  #automatic = {};

  /**
   * Give the reader's choice for an option, or else its automatic value. While the chart is zoomed,
   * the automatic value stays as it was, since a range means something else on another scale.
   */
  get(name, automatic) {
    const zoomed = Object.keys(this.zoom).length > 0;
    if (!zoomed || !(name in this.#automatic)) this.#automatic[name] = automatic;
    return this.#chosen[name] ?? this.#automatic[name];
  }

  /** Like `get`, for one of a list of options that new data may change. */
  among(name, options, automatic = options[0]) {
    const option = this.get(name, automatic);
    return options.includes(option) ? option : automatic;
  }

  /** Record the reader's choices, zoom out and redraw. A null makes an option automatic again. */
  set(choices) {
    this.zoom = {};
    change(this.#chosen, choices);
  }
}

const views = new Map();

/** Find the view of a chart. One that shows a single run has a view for each run. */
function viewOf(name, run) {
  const key = `${name} ${runs.indexOf(run)}`;
  if (!views.has(key)) views.set(key, new View());
  return views.get(key);
}
