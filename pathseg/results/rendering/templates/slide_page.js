// The zoomable map. Its data is described in map_layers.py; all extents are in level-0 pixels.
const ZOOM_STEP = 1.6;
const MAX_MAGNIFICATION = 8; // screen pixels per pixel of the finest tile
const MAX_SCALE_BAR_WIDTH = 160;
const KEYBOARD_PAN_PIXELS = 80;

const slide = JSON.parse(document.querySelector("#map-data").textContent);
const pixelAspect = slide.mpp ? slide.mpp[1] / slide.mpp[0] : 1;
const canvas = document.querySelector("canvas");
const layerCanvas = document.createElement("canvas");
const overlaySwitch = document.querySelector("#overlay");
const opacitySlider = document.querySelector("#opacity");
// The level-0 point at the centre of the canvas, and the screen pixels per level-0 pixel along x.
const camera = { x: 0, y: 0, zoom: 1 };
const map = { tiles: [], layers: [], closeUps: [] };
const pointers = new Map();
let isRedrawPending = false;

// A map file appends its thumbnail and its map to this list.
window.slideMaps = [];

function loadMapFile(url) {
  return new Promise((resolve) => {
    const script = Object.assign(document.createElement("script"), { src: url });
    script.onload = script.onerror = () => resolve(slideMaps.splice(0)[1]);
    document.head.append(script);
  });
}

async function decodeTile(tile) {
  if (tile.jpeg) {
    tile.image = new Image();
    tile.image.src = `data:image/jpeg;base64,${tile.jpeg}`;
    await new Promise((resolve) => (tile.image.onload = tile.image.onerror = resolve));
    return;
  }
  const bytes = Uint8Array.from(atob(tile.indices), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  tile.values = new Uint8Array(await new Response(stream).arrayBuffer());
}

// Paints the palette indices of `tile`, in which the hidden classes of `layer` are transparent.
function paintTile(tile, layer) {
  const palette = new Uint8Array(256 * 4);
  layer.palette.forEach((colour, index) => {
    const rgb = [1, 3, 5].map((offset) => parseInt(colour.slice(offset, offset + 2), 16));
    if (layer.classes[index]?.[2] ?? true) palette.set([...rgb, 255], 4 * (index + 1));
  });
  const [height, width] = tile.shape;
  const imageData = new ImageData(width, height);
  const colours = new Uint32Array(palette.buffer);
  const pixels = new Uint32Array(imageData.data.buffer);
  for (let index = 0; index < pixels.length; index++) pixels[index] = colours[tile.values[index]];
  const image = Object.assign(document.createElement("canvas"), { width, height });
  image.getContext("2d").putImageData(imageData, 0, 0);
  return image;
}

function getDownsample(tile) {
  return tile.extent[2] / tile.shape[1];
}

function convertToScreen(x, y) {
  return [
    canvas.clientWidth / 2 + (x - camera.x) * camera.zoom,
    canvas.clientHeight / 2 + (y - camera.y) * camera.zoom * pixelAspect,
  ];
}

function convertToSlide(x, y) {
  return [
    camera.x + (x - canvas.clientWidth / 2) / camera.zoom,
    camera.y + (y - canvas.clientHeight / 2) / camera.zoom / pixelAspect,
  ];
}

// Draws `tiles`, which run from coarse to fine. A tile is skipped while a coarser one is as sharp.
function drawTiles(context, tiles, layer) {
  const screenDownsample = 1 / (camera.zoom * devicePixelRatio);
  for (const tile of tiles) {
    const isOverview = getDownsample(tile) >= getDownsample(tiles[0]);
    if (!isOverview && (getDownsample(tiles[0]) <= screenDownsample || getDownsample(tile) < screenDownsample / 4)) continue;
    const [x, y, width, height] = tile.extent;
    // Whole device pixels, so that no seam shows between tiles.
    const [left, top, right, bottom] = [...convertToScreen(x, y), ...convertToScreen(x + width, y + height)].map(
      (value) => Math.round(value * devicePixelRatio),
    );
    if (right < 0 || bottom < 0 || left > canvas.width || top > canvas.height) continue;
    tile.image ??= paintTile(tile, layer);
    context.imageSmoothingQuality = "high";
    context.clearRect(left, top, right - left, bottom - top);
    context.drawImage(tile.image, left, top, right - left, bottom - top);
  }
}

function drawMarkers(context, markers) {
  context.save();
  context.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(context, { font: "bold 12px system-ui, sans-serif", textAlign: "center", lineJoin: "round" });
  for (const [x, y, radius, label, colour] of markers) {
    const [screenX, screenY] = convertToScreen(x, y);
    context.beginPath();
    context.arc(screenX, screenY, radius * camera.zoom, 0, 2 * Math.PI);
    Object.assign(context, { strokeStyle: colour, lineWidth: 2 });
    context.stroke();
    Object.assign(context, { strokeStyle: "#fff", lineWidth: 3 });
    context.strokeText(label, screenX, screenY - radius * camera.zoom - 4);
    context.fillText(label, screenX, screenY - radius * camera.zoom - 4);
  }
  context.restore();
}

function updateScaleBar() {
  const pixelLength = (slide.mpp?.[0] ?? 1) / camera.zoom;
  const maxLength = MAX_SCALE_BAR_WIDTH * pixelLength;
  const power = 10 ** Math.floor(Math.log10(maxLength));
  const length = Number((power * ([5, 2].find((factor) => factor * power <= maxLength) ?? 1)).toPrecision(1));
  const label = !slide.mpp ? `${length} px` : length >= 1000 ? `${length / 1000} mm` : `${length} µm`;
  document.querySelector("#scale b").style.width = `${length / pixelLength}px`;
  document.querySelector("#scale span").textContent = label;
}

function drawMap() {
  isRedrawPending = false;
  for (const target of [canvas, layerCanvas]) {
    target.width = Math.max(1, Math.round(canvas.clientWidth * devicePixelRatio));
    target.height = Math.max(1, Math.round(canvas.clientHeight * devicePixelRatio));
  }
  const context = canvas.getContext("2d");
  const layerContext = layerCanvas.getContext("2d");
  drawTiles(context, map.tiles);
  for (const layer of map.layers.filter(({ is_visible }) => is_visible && overlaySwitch.checked)) {
    layerContext.clearRect(0, 0, canvas.width, canvas.height);
    drawTiles(layerContext, layer.tiles, layer);
    context.globalAlpha = Math.min(1, layer.opacity * opacitySlider.value);
    context.drawImage(layerCanvas, 0, 0);
    context.globalAlpha = 1;
    drawMarkers(context, layer.markers);
  }
  updateScaleBar();
}

function requestRedraw() {
  if (!isRedrawPending) requestAnimationFrame(drawMap);
  isRedrawPending = true;
}

function computeFittingZoom(width, height) {
  return Math.min(canvas.clientWidth / width, canvas.clientHeight / height / pixelAspect);
}

function showExtent([x, y, width, height]) {
  Object.assign(camera, { x: x + width / 2, y: y + height / 2, zoom: 0.98 * computeFittingZoom(width, height) });
  requestRedraw();
}

function showWholeSlide() {
  showExtent([0, 0, slide.width, slide.height]);
}

function panBy(screenX, screenY) {
  camera.x = Math.min(slide.width, Math.max(0, camera.x + screenX / camera.zoom));
  camera.y = Math.min(slide.height, Math.max(0, camera.y + screenY / camera.zoom / pixelAspect));
  requestRedraw();
}

// Keeps the point of the slide at (`screenX`, `screenY`) in place.
function zoomBy(factor, screenX = canvas.clientWidth / 2, screenY = canvas.clientHeight / 2) {
  const anchor = convertToSlide(screenX, screenY);
  const fittingZoom = computeFittingZoom(slide.width, slide.height);
  const maxZoom = Math.max(4 * fittingZoom, MAX_MAGNIFICATION / getDownsample(map.tiles.at(-1)));
  camera.zoom = Math.min(maxZoom, Math.max(fittingZoom / 2, camera.zoom * factor));
  const [movedX, movedY] = convertToScreen(...anchor);
  panBy(movedX - screenX, movedY - screenY);
}

// Returns the class of the finest tile of `layer` at the level-0 point (`x`, `y`), if it has one.
function findClassName(layer, x, y) {
  for (const { extent, shape, values } of layer.tiles.toReversed()) {
    const column = Math.floor(((x - extent[0]) / extent[2]) * shape[1]);
    const row = Math.floor(((y - extent[1]) / extent[3]) * shape[0]);
    if (values && column >= 0 && row >= 0 && column < shape[1] && row < shape[0]) {
      return layer.classes[values[row * shape[1] + column] - 1]?.[0];
    }
  }
}

function showPosition({ offsetX, offsetY }) {
  const [x, y] = convertToSlide(offsetX, offsetY);
  const isInside = x >= 0 && y >= 0 && x < slide.width && y < slide.height;
  const names = map.layers.filter(({ is_visible }) => is_visible).map((layer) => findClassName(layer, x, y));
  const texts = [...names.filter(Boolean), `x ${Math.floor(x)}, y ${Math.floor(y)} px`];
  document.querySelector("#position").textContent = isInside ? texts.join(" · ") : "";
}

function movePointer(event) {
  const previous = pointers.get(event.pointerId);
  if (!previous) return showPosition(event);
  const current = [event.offsetX, event.offsetY];
  const other = [...pointers.values()].find((point) => point !== previous);
  pointers.set(event.pointerId, current);
  if (!other) return panBy(previous[0] - current[0], previous[1] - current[1]);
  const measureDistance = ([x, y]) => Math.hypot(x - other[0], y - other[1]) || 1;
  zoomBy(measureDistance(current) / measureDistance(previous), ...other);
}

function handleKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target === opacitySlider) return;
  const action = {
    "+": () => zoomBy(ZOOM_STEP),
    "=": () => zoomBy(ZOOM_STEP),
    "-": () => zoomBy(1 / ZOOM_STEP),
    0: showWholeSlide,
    o: () => overlaySwitch.click(),
    arrowleft: () => panBy(-KEYBOARD_PAN_PIXELS, 0),
    arrowright: () => panBy(KEYBOARD_PAN_PIXELS, 0),
    arrowup: () => panBy(0, -KEYBOARD_PAN_PIXELS),
    arrowdown: () => panBy(0, KEYBOARD_PAN_PIXELS),
  }[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  action();
}

function appendElement(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

// Appends a label to `parent`, with a checkbox unless `onChange` is null.
function appendSwitch(parent, checked, onChange) {
  const label = appendElement(parent, "label");
  if (onChange) {
    appendElement(label, "input", { type: "checkbox", checked }).addEventListener("change", ({ target }) => {
      onChange(target.checked);
      overlaySwitch.checked ||= target.checked;
      requestRedraw();
    });
  }
  return label;
}

function appendLayerControls(layer) {
  const section = document.querySelector("#layers");
  const setVisible = (isVisible) => (layer.is_visible = isVisible);
  appendSwitch(appendElement(section, "p"), layer.is_visible, layer.isFixed ? null : setVisible).append(` ${layer.title}`);
  const key = appendElement(section, "div", { className: "key" });
  if (layer.colour_scale) {
    const [quantity, low, high] = layer.colour_scale;
    const label = appendElement(key, "span", { textContent: `${quantity}: ${low} ` });
    appendElement(label, "i", { className: "colour-scale" });
    label.append(high);
  }
  const indexedTiles = layer.tiles.filter(({ values }) => values);
  for (const entry of layer.classes) {
    const setClassVisible = (isVisible) => {
      entry[2] = isVisible;
      for (const tile of indexedTiles) tile.image = null;
    };
    const label = appendSwitch(key, entry[2], indexedTiles.length ? setClassVisible : null);
    appendElement(label, "i").style.background = entry[1];
    label.append(entry[0]);
  }
}

function showNotice(textContent) {
  document.querySelector("#layers").before(Object.assign(document.createElement("p"), { className: "notice", textContent }));
}

function addControls() {
  map.layers.forEach(appendLayerControls);
  const tools = document.querySelector("#map-tools");
  map.closeUps.forEach((extent, index) => {
    appendElement(tools, "button", { textContent: `Close-up ${index + 1}`, onclick: () => showExtent(extent) });
  });
  document.querySelector("#zoom-in").onclick = () => zoomBy(ZOOM_STEP);
  document.querySelector("#zoom-out").onclick = () => zoomBy(1 / ZOOM_STEP);
  document.querySelector("#zoom-fit").onclick = showWholeSlide;
  overlaySwitch.onchange = opacitySlider.oninput = requestRedraw;
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, [event.offsetX, event.offsetY]);
  };
  canvas.onpointermove = movePointer;
  canvas.onpointerup = canvas.onpointercancel = ({ pointerId }) => pointers.delete(pointerId);
  canvas.ondblclick = ({ offsetX, offsetY }) => zoomBy(2, offsetX, offsetY);
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 33);
    zoomBy(ZOOM_STEP ** (-pixels / 150), event.offsetX, event.offsetY);
  }, { passive: false });
  document.addEventListener("keydown", handleKey);
  new ResizeObserver(requestRedraw).observe(canvas);
}

async function loadMap() {
  for (const source of slide.parts) {
    const part = typeof source === "string" ? await loadMapFile(source) : source;
    if (!part) {
      showNotice(`${decodeURI(source)} cannot be loaded. Keep this page in its output directory; from a ZIP file, extract everything.`);
      continue;
    }
    map.tiles.push(...part.tiles);
    map.layers.push(...part.layers);
    map.closeUps.push(...part.close_ups);
  }
  await Promise.all([map, ...map.layers].flatMap(({ tiles }) => tiles.map(decodeTile)));
  map.tiles.sort((a, b) => getDownsample(b) - getDownsample(a));
  // An opaque layer is an overlay image that includes the slide, so it would hide all others.
  const opaqueLayers = map.layers.filter(({ tiles }) => tiles[0]?.jpeg);
  for (const layer of opaqueLayers) layer.is_visible = false;
  if (!map.tiles.length && opaqueLayers.length) {
    map.tiles = opaqueLayers[0].tiles;
    opaqueLayers[0].isFixed = true;
    document.querySelector("#overlay-controls").style.display = map.layers.length > 1 ? "" : "none";
    showNotice("This result holds no picture of the slide without its overlay. Run its command again with --overwrite to store one.");
  }
  if (!map.tiles.length) return showNotice("This result has no readable picture.");
  addControls();
  showWholeSlide();
  drawMap();
  document.body.dataset.ready = "";
}

loadMap();
