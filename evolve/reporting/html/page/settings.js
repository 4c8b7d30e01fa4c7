// The runs' settings, side by side.

function settingsSection() {
  const view = viewOf("settings");
  const all = view.get("all", false);
  const values = runs.map((run) => new Map(run.settings));
  const chosen = new Set(runs.flatMap((run) => run.chosen));
  const names = [...new Set(values.flatMap((settings) => [...settings.keys()]))];
  const row = (name) => {
    const cells = values.map((settings) => String(settings.get(name) ?? ""));
    const differs = name !== "run id" && new Set(cells).size > 1;
    return h(differs ? "tr.differs" : "tr", h("td", name), cells.map((cell) => h("td", cell)));
  };
  const header = comparing && h("thead", h("tr", h("th"), runs.map((run) => h("th", run.name))));
  const body = h("tbody", names.filter((name) => all || chosen.has(name)).map(row));
  return [
    head(
      "Settings",
      comparing && "Those that differ between the runs are in bold.",
      checkbox("with defaults", all, (checked) => view.set({ all: checked })),
    ),
    h("div.scroll", h("table", header, body)),
  ];
}
