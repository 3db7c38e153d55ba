"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const GAPS = { "driver-too-old": "driver too old", "driver-too-new": "GPU dropped", "no-kernel": "no kernel" };
const MARKS = { loaded: " · loaded", rehearsed: " · rehearsed", served: " · served" };
const CAVEATS = { failed: " · failed", "simulator limit": " ~", "stand-in base": "*" };
const RESULTS = { started: "rehearsed", failed: "caution", inconclusive: "gap" };
const machines = [];
let gridEngine = data.engines[0];

// Data enters the page only here, as text.
function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children.filter(Boolean));
  return node;
}

const heading = (scope, main, aside) => element("th", { scope }, main, " ", element("small", {}, aside));

// A branch; Infinity if none is given; null if the text names none.
function readDriver(text) {
  if (text === "") return Infinity;
  const release = data.releases.find(([cuda]) => cuda === text.replace(/^cuda\s*/i, ""));
  const match = /^r?([1-9]\d{2,3})(\.\d+){0,2}$/i.exec(text);
  return release ? release[1] : match ? Number(match[1]) : null;
}

// With no driver, the newest stack; or, where there is none, the reason that no driver cures.
function cellFor(row, driver) {
  const cells = row.cells.filter((cell) =>
    driver === Infinity ? cell.code !== "driver-too-new" : Number(cell.driver) <= driver);
  return cells[cells.length - 1];
}

function commandLine(cell, driver) {
  const line = cell.command.replace(/ --driver \d+/, driver === Infinity ? "" : ` --driver ${driver}`);
  const code = element("code", {}, line);
  const copy = async ({ target }) => {
    getSelection().selectAllChildren(code);
    await navigator.clipboard.writeText(line);
    target.textContent = "Copied";
  };
  const button = element("button", { type: "button", "aria-label": `Copy the ${cell.engine} command`, click: copy }, "Copy");
  return element("div", { class: "command" }, code, button);
}

// What its rehearsal or build showed that the level does not say.
function caveat({ evidence, level }) {
  if (evidence?.result === "failed") return "failed";
  if (evidence?.result === "inconclusive" && level === "inspected") return "simulator limit";
  return evidence?.result === level && evidence.stand_in_base ? "stand-in base" : null;
}

function answer(cell, driver) {
  const badge = (kind, text) => element("span", { class: `badge ${kind}` }, text);
  const facts = [
    cell.python && `Python ${cell.python}`,
    cell.min_driver && `driver ${cell.min_driver} or newer`,
    cell.verified_on && `served on ${cell.verified_on}`,
  ];
  return element("article", {},
    element("div", { class: "bar" },
      element("h2", {}, `${cell.engine} ${cell.version ?? ""}`.trim()),
      cell.never_built && badge("caution", "never built"),
      caveat(cell) && badge(caveat(cell) === "failed" ? "caution" : "gap", caveat(cell)),
      badge(cell.level ?? "gap", cell.level ?? "no stack")),
    cell.stack && element("p", { class: "stack" }, cell.stack),
    cell.stack && element("p", {}, facts.filter(Boolean).join(" · ")),
    element("p", { class: "reason" }, cell.reason),
    cell.command && commandLine(cell, driver));
}

function reading({ gpu, name, first }, driver) {
  if (gpu.arch === "cpu") return `No GPU, on ${gpu.platform}. No driver is needed.`;
  if (driver === null) return "Enter a driver such as 580.65.06, or the CUDA version that nvidia-smi prints.";
  const machine = `${gpu.arch} on ${gpu.platform}`;
  if (driver === Infinity) return `${machine}. With no driver given, the newest stacks are shown.`;
  const cuda = data.releases.filter(([, branch]) => branch <= driver).pop();
  const early = driver < first ? ` The ${name} itself is not known to work before driver ${first}.` : "";
  return `${machine}, driver ${driver}${cuda ? ` (CUDA ${cuda[0]})` : ""}.${early}`;
}

function choose(gpu, driver) {
  if (machines[byId("gpu").selectedIndex].gpu !== gpu) {
    byId("gpu").selectedIndex = machines.findIndex((machine) => machine.gpu === gpu);
  }
  byId("driver").value = driver;
  update();
  byId("gpu").focus();
  byId("choice").scrollIntoView();
}

function drawGrid(chosen, driver) {
  const line = (gpu, row) => element("tr", {},
    heading("row", gpu.arch, gpu.example + (gpu.platform === "x86_64" ? "" : ` ${gpu.platform}`)),
    ...data.columns.map((column) => {
      const cell = cellFor(row, column.driver);
      const mark = cell.never_built ? " !" : (MARKS[cell.level] ?? "") + (CAVEATS[caveat(cell)] ?? "");
      return element("td", {}, element("button", {
        type: "button",
        class: cell.never_built || caveat(cell) === "failed" ? "caution" : cell.level ?? "gap",
        "aria-current": gpu === chosen && column.driver === driver,
        click: () => choose(gpu, column.driver),
      }, cell.stack ? cell.version + mark : GAPS[cell.code] ?? "no stack"));
    }));
  byId("grid").setAttribute("aria-label", `${gridEngine} by GPU and driver`);
  byId("grid").replaceChildren(
    element("thead", {}, element("tr", {}, element("th", { scope: "col" }, "GPU"),
      ...data.columns.map((column) => heading("col", `CUDA ${column.cuda}`, `driver ${column.driver}`)))),
    element("tbody", {}, ...data.gpus.flatMap((gpu) =>
      gpu.rows.filter((row) => row.engine === gridEngine).map((row) => line(gpu, row)))));
  for (const button of byId("engines").children) button.setAttribute("aria-pressed", button.value === gridEngine);
}

function trialCell(model, gpu, cell, driver) {
  const outcomes = (model.trials[`${cell.stack} ${gpu.arch}`] ?? []).filter(([oldest]) => oldest <= driver);
  if (outcomes.length === 0) return element("td", { class: "untried" }, cell.stack ? "not tried" : "no stack");
  const [tried, result, detail] = outcomes[outcomes.length - 1];
  const account = `${cell.stack} on ${gpu.arch}, driver ${tried}, with ${model.started}: ${result}. ${detail}`;
  const click = () => { byId("trial").textContent = account; };
  return element("td", {}, element("button", { type: "button", class: RESULTS[result], title: account, click }, result));
}

// For the grid's engine and the chosen driver. Each word of the search must occur.
function drawModels(driver) {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const models = data.models.filter(({ id, kind }) => words.every((word) => `${id} ${kind}`.toLowerCase().includes(word)));
  const isTried = (gpu, row) => row.cells.some(({ stack }) => data.models.some(({ trials }) => trials[`${stack} ${gpu.arch}`]));
  const columns = data.gpus.flatMap((gpu) => gpu.rows
    .filter((row) => row.engine === gridEngine && isTried(gpu, row))
    .map((row) => [gpu, cellFor(row, driver)]));
  const under = driver === Infinity ? "the newest driver" : `driver ${driver}`;
  byId("found").textContent = columns.length === 0 ? `No trial of ${gridEngine} is shipped.`
    : `${models.length} of ${data.models.length} models, with ${gridEngine} under ${under}, as chosen above.`;
  byId("trial").textContent = "";
  byId("trials").parentNode.hidden = columns.length === 0 || models.length === 0;
  byId("trials").replaceChildren(
    element("thead", {}, element("tr", {}, element("th", { scope: "col" }, "Model"),
      ...columns.map(([gpu, cell]) => heading("col", gpu.example, `${gpu.arch} · ${cell.version ?? "none"}`)))),
    element("tbody", {}, ...models.map((model) => element("tr", {}, heading("row", model.id, model.kind),
      ...columns.map(([gpu, cell]) => trialCell(model, gpu, cell, driver))))));
}

function update() {
  const machine = machines[byId("gpu").selectedIndex];
  const text = byId("driver").value.trim();
  const onCpu = machine.gpu.arch === "cpu";
  const driver = onCpu ? Infinity : readDriver(text);
  byId("driver").disabled = onCpu;
  byId("driver").setAttribute("aria-invalid", driver === null);
  byId("reading").textContent = reading(machine, driver);
  const rows = driver === null ? [] : machine.gpu.rows;
  byId("answers").replaceChildren(...rows.map((row) => answer(cellFor(row, driver), driver)));
  drawGrid(machine.gpu, driver);
  drawModels(driver ?? Infinity);
  const search = byId("search").value && { model: byId("search").value };
  history.replaceState(null, "", `#${new URLSearchParams({ gpu: machine.name, driver: text, ...search })}`);
}

for (const gpu of data.gpus) {
  const whole = gpu.platform === "x86_64" ? gpu.arch : `${gpu.arch} (${gpu.platform})`;
  const group = [[whole, null], ...gpu.cards].map(([name, first]) => ({ gpu, name, first }));
  machines.push(...group);
  byId("gpu").append(element("optgroup", { label: `${gpu.arch} on ${gpu.platform}` },
    ...group.map(({ name }) => element("option", {}, name))));
}
byId("drivers").append(...data.columns.map(({ driver, cuda }) => element("option", { value: driver }, `CUDA ${cuda}`)));
byId("engines").append(...data.engines.map((name) =>
  element("button", { type: "button", value: name, click: () => { gridEngine = name; update(); } }, name)));
byId("overview").hidden = data.engines.length === 0;
byId("models").hidden = data.models.length === 0;
byId("search").addEventListener("input", update);
byId("choice").addEventListener("input", update);
byId("choice").addEventListener("submit", (event) => event.preventDefault());

// The address holds the choice, so that a link shows a colleague the same answer.
function restore() {
  const asked = new URLSearchParams(location.hash.slice(1));
  const found = machines.findIndex(({ name }) => name === (asked.get("gpu") ?? "H100"));
  byId("gpu").selectedIndex = Math.max(found, 0);
  byId("driver").value = asked.get("driver") ?? (data.columns.length === 1 ? data.columns[0].driver : "");
  byId("search").value = asked.get("model") ?? "";
  update();
}
addEventListener("hashchange", restore);
restore();
