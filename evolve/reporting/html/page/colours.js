// The style sheet's colours, for Plotly, and a colour for each run.

const css = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const colours = {};

function readColours() {
  for (const name of ["card", "ink", "muted", "line", "faint", "accent", "chosen", "bad"]) {
    colours[name] = css(name);
  }
  const palette = css("runs").split(" ");
  const colour = (index) => palette[index % palette.length];
  // A lone group's seeds get colours of their own. Among several groups, they get shades.
  const lone = report.groups.length === 1;
  report.groups.forEach((group, index) => {
    group.colour = lone ? colours.ink : colour(index);
    group.runs.forEach((place, seed, { length }) => {
      const lightness = length > 1 ? seed / (length - 1) - 0.5 : 0;
      runs[place].colour = lone ? colour(seed) : shade(group.colour, 0.9 * lightness);
    });
  });
}

/** Move a #rrggbb colour a share of the way to white or, for a negative share, to black. */
function shade(colour, share) {
  return colour.replace(/\w\w/g, (digits) => {
    const level = parseInt(digits, 16);
    const moved = level + share * (share > 0 ? 255 - level : level);
    return Math.round(moved).toString(16).padStart(2, "0");
  });
}
