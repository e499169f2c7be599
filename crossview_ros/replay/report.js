// Pans and zooms the map, and ties it to the charts. The page reads the same without it.
const map = document.querySelector("#map svg");
const view = map.viewBox.baseVal;
const whole = { x: view.x, y: view.y, width: view.width, height: view.height };

function showScale() {
  const pxPerM = map.getScreenCTM().a;
  const power = 10 ** Math.floor(Math.log10(140 / pxPerM));
  const metres = power * [5, 2, 1].find((factor) => factor * power * pxPerM <= 140.001);
  const bar = document.querySelector("#map .scale");
  bar.style.width = `${metres * pxPerM}px`;
  bar.textContent = `${+metres.toPrecision(1)} m`;
}

function zoom(factor, about = { x: view.x + view.width / 2, y: view.y + view.height / 2 }) {
  factor = Math.max(factor, 4 / view.width);
  const closer = {
    x: about.x + (view.x - about.x) * factor,
    y: about.y + (view.y - about.y) * factor,
    width: view.width * factor,
    height: view.height * factor,
  };
  Object.assign(view, closer.width < whole.width ? closer : whole);
  showScale();
}

const inMetres = (event) => new DOMPoint(event.clientX, event.clientY).matrixTransform(map.getScreenCTM().inverse());
let grabbed;
map.onpointerdown = (event) => {
  grabbed = inMetres(event);
  map.setPointerCapture(event.pointerId);
};
map.onpointermove = (event) => {
  if (!map.hasPointerCapture(event.pointerId)) return;
  const now = inMetres(event);
  view.x += grabbed.x - now.x;
  view.y += grabbed.y - now.y;
};
map.ondblclick = (event) => zoom(0.5, inMetres(event));
map.onwheel = (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  zoom(1.004 ** event.deltaY, inMetres(event));
};
for (const button of document.querySelectorAll("#map button")) button.onclick = () => zoom(+button.value);
for (const box of document.querySelectorAll("#map input")) {
  box.onchange = () => (map.querySelector(`.${box.value}`).style.display = box.checked ? "" : "none");
}
addEventListener("resize", showScale);
showScale();

const moments = JSON.parse(document.getElementById("moments").textContent);
const charts = document.getElementById("charts");
charts.onpointermove = (event) => {
  const plot = charts.querySelector(".plot").getBoundingClientRect();
  const off = (moment) => Math.abs(moment.share - (event.clientX - plot.left) / plot.width);
  const { share, x, y, rx, ry, turn, text } = moments.reduce((a, b) => (off(b) < off(a) ? b : a));
  charts.style.cssText = `--pointer: 1px; --cursor: ${100 * share}%`;
  document.getElementById("moment").textContent = text;
  for (const dot of map.querySelectorAll(".here path")) dot.setAttribute("d", `M${x} ${y}h0`);
  const ellipse = { rx, ry, transform: `translate(${x} ${y}) rotate(${turn})` };
  for (const name in ellipse) map.querySelector("ellipse").setAttribute(name, ellipse[name]);
  if (view.width < whole.width) Object.assign(view, { x: x - view.width / 2, y: y - view.height / 2 });
};
