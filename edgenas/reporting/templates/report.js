const axisStyle = {
  automargin: true,
  gridcolor: "var(--grid)",
  linecolor: "var(--axis)",
  zeroline: false,
  zerolinecolor: "var(--grey)",
  // As in the tables: 31,250, not 31.25k.
  exponentformat: "none",
  separatethousands: true,
  title: { standoff: 10, font: { size: 12 } },
};
const template = {
  layout: {
    font: { family: "system-ui, sans-serif", size: 12, color: "var(--ink)" },
    paper_bgcolor: "var(--surface)",
    plot_bgcolor: "var(--surface)",
    margin: { l: 48, r: 16, t: 12, b: 48, pad: 4 },
    legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom" },
    modebar: { bgcolor: "var(--surface)", color: "var(--grey)", activecolor: "var(--blue)" },
    hovermode: "closest",
    hoverlabel: { align: "left", bgcolor: "var(--surface)", bordercolor: "var(--axis)", font: { color: "var(--ink)" } },
    xaxis: axisStyle,
    yaxis: axisStyle,
  },
};
// The buttons are listed so that none of Plotly's that link to its site appears.
const config = { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "autoScale2d"]] };

// Plotly reads a label as HTML, and does not wrap it.
function wrapHoverText(architecture, chart) {
  const maxLength = chart.clientWidth < 500 ? 22 : 60;
  return architecture
    .match(new RegExp(`.{1,${maxLength}}(?:\\s|$)|\\S+`, "g"))
    ?.map((line) => line.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;"))
    .join("<br>");
}

// Returns a copy with the theme's colors. Only color attributes change: a class may be named "var(--red)".
function resolveColors(value, style, isColor = false) {
  if (typeof value === "string") {
    return isColor && value.startsWith("var(") ? style.getPropertyValue(value.slice(4, -1)).trim() : value;
  }
  if (Array.isArray(value)) return value.map((item) => resolveColors(item, style, isColor));
  if (!value || typeof value !== "object") return value;
  return Object.fromEntries(
    Object.entries(value).map(([key, item]) => [key, resolveColors(item, style, key.includes("color"))]),
  );
}

function showExportCommand(trial) {
  const picked = document.getElementById("picked");
  picked.querySelector("p").textContent = `Trial ${trial}: ${architectures[trial]}`;
  picked.querySelector("code").textContent = `${exportCommand} ${trial}`;
  picked.querySelector("div").hidden = false;
}

async function drawChart(chart) {
  const figure = figures[chart.id];
  const { data, layout } = resolveColors(
    { data: figure.data, layout: { template, ...figure.layout } },
    getComputedStyle(document.documentElement),
  );
  for (const trace of data) {
    if (trace.customdata) trace.text = trace.customdata.map((trial) => wrapHoverText(architectures[trial], chart));
  }
  await Plotly.newPlot(chart, data, layout, config);
  if (chart.closest("#trade-offs")) chart.on("plotly_click", ({ points }) => showExportCommand(points[0].customdata));
}

function drawVisibleCharts() {
  for (const chart of document.querySelectorAll(".chart")) {
    if (!chart.parentElement.hidden) drawChart(chart);
  }
}

// Gives each cell the title of its column, which a stacked table shows.
function labelCells(table) {
  const titles = [...(table.tHead?.rows[0].cells ?? [])].flatMap((cell) => Array(cell.colSpan).fill(cell.textContent));
  for (const row of table.rows) {
    let column = 0;
    for (const cell of row.cells) {
      if (titles[column]) cell.dataset.label = titles[column];
      column += cell.colSpan;
    }
  }
}

function stackWideTables() {
  const tables = [...document.querySelectorAll("table")];
  for (const table of tables) table.classList.remove("stacked");
  for (const table of tables.filter((table) => table.offsetWidth > table.parentElement.clientWidth + 1)) {
    labelCells(table);
    table.classList.add("stacked");
  }
}

const tabs = document.querySelectorAll(".tabs button");
for (const tab of tabs) {
  tab.addEventListener("click", () => {
    for (const other of tabs) {
      other.setAttribute("aria-pressed", other === tab);
      document.getElementById(other.dataset.chart).parentElement.hidden = other !== tab;
    }
    drawChart(document.getElementById(tab.dataset.chart));
  });
}

// A line would otherwise break after the hyphens of an option.
for (const code of document.querySelectorAll(".command code")) {
  const words = code.textContent.split(/(--[\w-]+)/);
  code.replaceChildren(
    ...words.map((word, index) => (index % 2 ? Object.assign(document.createElement("span"), { textContent: word }) : word)),
  );
}

for (const button of document.querySelectorAll(".copy")) {
  button.addEventListener("click", () => {
    // Unlike navigator.clipboard, this also works on a page served over plain HTTP.
    getSelection().selectAllChildren(button.previousElementSibling);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}

// Plotly takes a swipe for a zoom. Without its touch events a swipe scrolls, and a tap arrives as a click.
for (const chart of document.querySelectorAll(".chart")) {
  for (const type of ["touchstart", "touchmove", "touchend"]) {
    chart.addEventListener(type, (event) => event.stopPropagation(), { capture: true, passive: true });
  }
}

// A phone's toolbar changes the height while scrolling, and stacking again would move the page.
let stackedWidth = innerWidth;
addEventListener("resize", () => {
  if (stackedWidth !== innerWidth) stackWideTables();
  stackedWidth = innerWidth;
});
document.addEventListener("toggle", stackWideTables, { capture: true });
matchMedia("screen and (prefers-color-scheme: dark)").addEventListener("change", drawVisibleCharts);
stackWideTables();
drawVisibleCharts();
