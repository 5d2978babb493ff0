const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const PLOT_HEIGHT = 130;
const AXIS_MARGIN = 38;
const MAX_BAR_WIDTH = 36;
const HISTOGRAM = { width: 200, height: 70, maxBinCount: 20 };

const body = document.querySelector("tbody");
const headings = [...document.querySelectorAll("th")];
const collator = new Intl.Collator(undefined, { numeric: true });
const numberFormat = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const slides = [...body.rows].map(readSlide);

function readSlide(row) {
  const compositions = new Map();
  for (const list of row.querySelectorAll("dl")) {
    const parts = [...list.querySelectorAll("dt")].map((term) => ({
      name: term.textContent,
      colour: term.style.getPropertyValue("--colour"),
      fraction: Number(term.nextSibling.dataset.value),
    }));
    compositions.set(list.dataset.title, parts);
  }
  const searchedCells = [...row.cells].filter((cell) => !cell.matches(".overview, .fractions, [data-value]"));
  return {
    row,
    compositions,
    name: row.cells[0].lastChild.textContent,
    url: row.querySelector("a")?.getAttribute("href"),
    text: searchedCells.map((cell) => cell.textContent).join(" ").toLowerCase(),
  };
}

function appendElement(parent, tag, attributes = {}, text = "") {
  const isSvg = tag === "svg" || parent instanceof SVGElement;
  const element = isSvg ? document.createElementNS(SVG_NAMESPACE, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

// `getKey` returns a slide's { text, value }. Slides without text come last in either direction.
function sortSlides(getKey, sign) {
  const keys = new Map(slides.map((slide) => [slide, getKey(slide)]));
  slides.sort((first, second) => {
    const [a, b] = [keys.get(first), keys.get(second)];
    return !a.text - !b.text || sign * (a.value - b.value || collator.compare(a.text, b.text));
  });
  for (const heading of headings) heading.ariaSort = null;
  body.replaceChildren(...slides.map(({ row }) => row));
  drawPlots();
}

function sortByColumn(heading) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  sortSlides(({ row }) => {
    const cell = row.cells[heading.cellIndex];
    return { text: cell.textContent, value: Number(cell.dataset.value) };
  }, sign);
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
}

function sortByFraction(title, className) {
  sortSlides((slide) => {
    const part = slide.compositions.get(title)?.find(({ name }) => name === className);
    return { text: part?.name, value: part?.fraction };
  }, -1);
}

// One stacked bar for each slide, in the order of the table.
function drawComposition(container, title, plottedSlides, maxWidth) {
  const figure = appendElement(container, "figure");
  appendElement(figure, "h2", {}, `${title}, by slide`);
  const barWidth = Math.min(MAX_BAR_WIDTH, (maxWidth - AXIS_MARGIN) / plottedSlides.length);
  const gap = barWidth > 6 ? 2 : 0;
  const width = AXIS_MARGIN + barWidth * plottedSlides.length;
  const svg = appendElement(figure, "svg", { width, height: PLOT_HEIGHT + 14, "shape-rendering": "crispEdges" });
  for (const percent of [0, 50, 100]) {
    const y = 7 + PLOT_HEIGHT * (1 - percent / 100);
    appendElement(svg, "text", { x: AXIS_MARGIN - 6, y: y + 4, "text-anchor": "end" }, `${percent}%`);
    appendElement(svg, "line", { x1: AXIS_MARGIN - 4, x2: width, y1: y, y2: y });
  }
  // Two models may give one name different colours; the first slide's holds for all.
  const colours = new Map();
  plottedSlides.forEach((slide, index) => {
    const parts = slide.compositions.get(title);
    const link = appendElement(svg, "a", { href: slide.url });
    const lines = parts.map(({ name, fraction }) => `${name}: ${(100 * fraction).toFixed(1)}%`);
    appendElement(link, "title", {}, [slide.name, ...lines].join("\n"));
    let y = 7 + PLOT_HEIGHT;
    for (const { name, colour, fraction } of parts) {
      if (!colours.has(name)) colours.set(name, colour);
      const height = PLOT_HEIGHT * fraction;
      y -= height;
      const x = AXIS_MARGIN + index * barWidth + gap;
      appendElement(link, "rect", { x, y, width: barWidth - gap, height, fill: colours.get(name) });
    }
  });
  const key = appendElement(figure, "figcaption", { class: "key" });
  for (const [name, colour] of colours) {
    const button = appendElement(key, "button");
    appendElement(button, "i").style.background = colour;
    button.append(name);
    button.addEventListener("click", () => sortByFraction(title, name));
  }
}

function drawHistogram(container, title, values) {
  const { width, height, maxBinCount } = HISTOGRAM;
  values.sort((a, b) => a - b);
  const [low, high] = [values[0], values.at(-1)];
  const middle = (values.length - 1) / 2;
  const median = (values[Math.floor(middle)] + values[Math.ceil(middle)]) / 2;
  const counts = new Array(Math.min(maxBinCount, Math.max(8, Math.ceil(Math.sqrt(values.length))))).fill(0);
  for (const value of values) {
    counts[Math.min(counts.length - 1, Math.floor(((value - low) / (high - low)) * counts.length))]++;
  }
  const figure = appendElement(container, "figure");
  appendElement(figure, "h2", {}, title);
  const left = 26;
  const svg = appendElement(figure, "svg", { width: left + width, height: height + 16 });
  const maxCount = Math.max(...counts);
  const binWidth = width / counts.length;
  counts.forEach((count, index) => {
    const barHeight = (height * count) / maxCount;
    const bar = appendElement(svg, "rect", { x: left + index * binWidth, y: height - barHeight, width: binWidth - 1, height: barHeight });
    const edges = [index, index + 1].map((edge) => numberFormat.format(low + ((high - low) * edge) / counts.length));
    appendElement(bar, "title", {}, `${edges.join(" to ")}: ${count}`);
  });
  appendElement(svg, "line", { x1: left, x2: left + width, y1: height, y2: height });
  appendElement(svg, "text", { x: left - 4, y: 10, "text-anchor": "end" }, maxCount);
  appendElement(svg, "text", { x: left, y: height + 13 }, numberFormat.format(low));
  appendElement(svg, "text", { x: left + width, y: height + 13, "text-anchor": "end" }, numberFormat.format(high));
  appendElement(figure, "small", {}, `${values.length} slides, median ${numberFormat.format(median)}`);
}

// The plots show the slides that pass the filter.
function drawPlots() {
  const visibleSlides = slides.filter(({ row }) => !row.hidden);
  const compositions = document.querySelector("#compositions");
  const maxWidth = Math.max(300, window.innerWidth - 64);
  compositions.replaceChildren();
  for (const title of new Set(visibleSlides.flatMap((slide) => [...slide.compositions.keys()]))) {
    drawComposition(compositions, title, visibleSlides.filter((slide) => slide.compositions.has(title)), maxWidth);
  }
  const histograms = document.querySelector("#histograms");
  histograms.replaceChildren();
  for (const heading of headings.filter((candidate) => "plot" in candidate.dataset)) {
    const values = visibleSlides.map(({ row }) => Number(row.cells[heading.cellIndex].dataset.value)).filter(Number.isFinite);
    if (new Set(values).size > 1) drawHistogram(histograms, heading.textContent, values);
  }
  const isFiltered = visibleSlides.length < slides.length;
  document.querySelector("#row-count").textContent = isFiltered ? `${visibleSlides.length} of ${slides.length} shown.` : "";
}

for (const heading of headings) {
  if (heading.querySelector("button")) heading.addEventListener("click", () => sortByColumn(heading));
}
document.querySelector("input").addEventListener("input", ({ target }) => {
  const query = target.value.toLowerCase();
  for (const { row, text } of slides) row.hidden = !text.includes(query);
  drawPlots();
});
drawPlots();
