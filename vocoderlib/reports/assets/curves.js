// Pointing at a chart puts the values at that step in its legend.
for (const chart of document.querySelectorAll(".curve")) {
  const [steps, low, high, isLogarithmic] = ["steps", "low", "high", "log"].map((name) => Number(chart.dataset[name]));
  const area = chart.querySelector(".area");
  const cursor = chart.querySelector(".cursor");
  const lines = [...chart.querySelectorAll("polyline")].map((line) => [...line.points]);
  const readouts = [...chart.querySelectorAll(".legend .at, .legend b")];
  const latest = readouts.map((readout) => readout.textContent);

  const valueOf = (point) => {
    const share = 1 - point.y / 100;
    return isLogarithmic ? low * (high / low) ** share : low + (high - low) * share;
  };
  const nearest = (points, x) => points.reduce((best, point) => (Math.abs(point.x - x) < Math.abs(best.x - x) ? point : best));
  const show = (texts) => readouts.forEach((readout, place) => (readout.textContent = texts[place]));

  area.addEventListener("pointermove", (event) => {
    const box = area.getBoundingClientRect();
    const { x } = nearest(lines.flat(), (100 * (event.clientX - box.left)) / box.width);
    const values = lines.map((points) => String(Number(valueOf(nearest(points, x)).toPrecision(3))));
    const step = Math.round(((steps * x) / 100).toPrecision(4));
    show([`step ${step.toLocaleString("en")}`, ...values]);
    cursor.style.left = `${x}%`;
    cursor.hidden = false;
  });
  area.addEventListener("pointerleave", () => {
    show(latest);
    cursor.hidden = true;
  });
}
