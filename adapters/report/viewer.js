// Joins the controls to the panes and the histograms. The controls hold the state, but for the cross.

const data = JSON.parse(document.getElementById("data").textContent);
const [viewer, scenarios, readout] = ["viewer", "scenario", "readout"].map((id) => document.getElementById(id));
const histograms = new Histograms(data.dvh);
const view = { point: [...data.centre], focus: [...data.centre] };
let panes = [], newest = 0;

// The volumes behind a wash: one, or the two of a difference. None if the scenario has no such dose.
async function volumesOf(key, scenario) {
  if (key === "difference") {
    const both = [...(await volumesOf("planned", scenario)), ...(await volumesOf("predicted", scenario))];
    return both.length === 2 ? both : [];
  }
  const { volume, doses, numbers } = data.washes[key];
  if (volume && !(doses && scenario)) return [await Volume.of(volume)];
  return numbers[scenario] === null ? [] : [await Volume.of(doses, numbers[scenario])];
}

function fieldOf(volumes, smooth) {
  return (plane, columns, rows, depth) => {
    const [values, less] = volumes.map((volume) => volume.cut(plane, columns, rows, depth, smooth));
    if (!values) return new Float32Array(columns.length * rows.length).fill(NaN);
    return less ? values.map((value, i) => value - less[i]) : values;
  };
}

function precision(volumes, unit) {
  if (!volumes.length) return "There is none for this scenario.";
  const voxel = [0, 1, 2].map((axis) => Number(Math.max(...volumes.map((v) => v.spacing[axis])).toFixed(1)));
  const error = volumes.reduce((sum, volume) => sum + volume.step / 2, 0);
  return `Shown on voxels of ${voxel.join(" × ")} mm, to ±${Math.ceil(100 * error) / 100} ${unit}.`;
}

async function regionIn(scenario, region) {
  const packed = [region.band, region.planned, region.predicted];
  region.curves ??= Promise.all(packed.map((text) => histograms.unpack(text)));
  const [[low, high], planned, predicted] = await region.curves;
  const curves = { low, high, planned: planned[scenario], predicted: predicted[data.washes.predicted?.numbers[scenario]] };
  return { ...region, ...curves, volume: await Volume.of(region.shape) };
}

async function update() {
  const turn = ++newest, scenario = Number(scenarios.value);
  const key = viewer.querySelector("[name=wash]:checked").value, { bands, unit, smooth } = data.washes[key];
  viewer.ariaBusy = "true";
  const chosen = [...viewer.querySelectorAll("#regions :checked")].map((box) => data.regions[box.value]);
  const volumes = await volumesOf(key, scenario);
  const regions = await Promise.all(chosen.map((region) => regionIn(scenario, region)));
  if (turn !== newest) return;

  Object.assign(view, { bands, unit, regions, field: fieldOf(volumes, smooth) });
  for (const legend of viewer.querySelectorAll("[data-wash]")) legend.hidden = legend.dataset.wash !== key;
  viewer.querySelector(`[data-wash=${key}] .precision`).textContent = precision(volumes, unit);
  scenarios.disabled = key !== "difference" && !data.washes[key].doses;
  const lacking = regions.some((region) => !region.planned) ? " (the file had no room for some)" : "";
  document.getElementById("dvh-scenario").textContent = scenarios.selectedOptions[0].text + lacking;
  histograms.draw(regions);
  draw();
  viewer.ariaBusy = "false";
}

function draw() {
  for (const name of ["opacity", "zoom"]) view[name] = document.getElementById(name).valueAsNumber;
  for (const pane of panes) pane.draw(view);
  read(view.point);
}

function read(point) {
  const [value] = view.field(data.planes[0], [point[0]], [point[1]], point[2]), isDose = view.unit.startsWith("Gy");
  const percent = isDose ? `, ${Math.round((100 * value) / data.prescription)} %` : "";
  const amount = Number.isNaN(value) || !(isDose || value) ? "no value" : `${value.toFixed(isDose ? 1 : 2)} ${view.unit}${percent}`;
  readout.value = `${amount}\nx ${point[0].toFixed(1)}, y ${point[1].toFixed(1)}, z ${point[2].toFixed(1)} mm`;
}

function listenTo(pane) {
  const { canvas, slider, plane, ct } = pane;
  const toSlice = () => {
    view.point[plane.normal] = ct.position(plane.normal, slider.valueAsNumber);
    draw();
  };
  const follow = (event) => {
    const point = pane.under(event, view.point);
    if (event.buttons !== 1) return read(point);
    view.point = point;
    slider.focus({ preventScroll: true });
    event.preventDefault();
    draw();
  };
  slider.addEventListener("input", toSlice);
  canvas.addEventListener("mousedown", follow);
  canvas.addEventListener("mousemove", follow);
  canvas.addEventListener("mouseleave", () => read(view.point));
  canvas.addEventListener("wheel", (event) => {
    if (!document.activeElement.closest(".pane") || event.ctrlKey) return; // a reader on the way down the page
    event.preventDefault();
    slider.valueAsNumber -= Math.sign(event.deltaY);
    toSlice();
  }, { passive: false });
}

async function start() {
  const ct = await Volume.of(data.ct);
  panes = [...viewer.querySelectorAll(".pane")].map((element, n) => new Pane(element, data.planes[n], ct));
  document.body.classList.add("scripted");
  await update();
  panes.forEach(listenTo);
  for (const control of viewer.querySelectorAll(".tabs, #scenario, #regions")) control.addEventListener("change", update);
  document.getElementById("opacity").addEventListener("input", draw);
  document.getElementById("zoom").addEventListener("input", () => {
    view.focus = [...view.point];
    draw();
  });
  addEventListener("resize", draw);
  matchMedia("screen").addEventListener("change", draw);
  for (const link of document.querySelectorAll("[data-scenario]")) {
    link.href = "#dose";
    link.addEventListener("click", () => {
      if (scenarios.disabled) viewer.querySelector("[name=wash]").checked = true;
      scenarios.value = link.dataset.scenario;
      update();
    });
  }
}

start().catch((error) => {
  document.body.classList.remove("scripted"); // an old browser keeps the still pictures
  throw error;
});
