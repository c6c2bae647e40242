// `report/review.py` defines the tables. Only one page of results is in the DOM at a time.
const { names, colours, methods, skipped, images, layers, labels, sourceImages, sourceObjects } = JSON.parse(
  byId("data").textContent,
);
const PAGE_SIZE = 48;
const CROP_SCALE = 1.6; // a crop's side, divided by its box's long side
// Browsers can't decode TIFF, and Chromium ignores the EXIF orientation of WebP.
const BROWSER_IMAGE_SUFFIX = /\.(jpe?g|png|bmp|avif)$/i;
const skippedReferences = new Set(skipped);
const state = { view: "images", page: 0, filter: null, matches: [], useCounts: [], detailIndex: 0 };

const buildRange = (start, stop) => Array.from({ length: stop - start }, (_, offset) => start + offset);
const getRow = (column, row, width) => column.slice(row * width, (row + 1) * width);
const getLabelRows = (image) => buildRange(images.labelOffset[image], images.labelOffset[image + 1]);
const getSourcePath = (object) => sourceImages.path[sourceObjects.sourceImage[object]];
const getReference = (object) => `${getSourcePath(object)}#${sourceObjects.index[object]}`;
const getBasename = (path) => path.split("/").pop();
const encodePath = (path) => path.split("/").map(encodeURIComponent).join("/");
const quoteForShell = (text) => `'${text.replaceAll("'", "'\\''")}'`;
const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// String children become text nodes, so class and file names are never parsed as HTML.
function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Return the filter controls as predicates on images, source images and source objects.
function readFilter() {
  const classId = Number(byId("class-filter").value);
  const method = Number(byId("method-filter").value);
  const query = byId("source-filter").value;
  const [, path, index] = query.match(/^(.*)#(\d+)$/s) ?? [];
  const isReference = sourceImages.path.includes(path);
  const substring = query.trim().toLowerCase();
  const isMatchingPath = sourceImages.path.map((sourcePath) =>
    isReference ? sourcePath === path : sourcePath.toLowerCase().includes(substring),
  );
  return {
    matchesMethod: (image) => method < 0 || images.method[image] === method,
    // A layer can match without a label, as the background of a paste does.
    matchesLayer: (layer) => classId < 0 && !isReference && isMatchingPath[layers.sourceImage[layer]],
    matchesObject: (object) =>
      (classId < 0 || sourceObjects.classId[object] === classId) &&
      isMatchingPath[sourceObjects.sourceImage[object]] &&
      (!isReference || sourceObjects.index[object] === Number(index)),
  };
}

// Count each source object's uses, find the rows of the current view, and show their first page.
function applyFilter() {
  const filter = readFilter();
  const useCounts = new Uint32Array(sourceObjects.index.length);
  const isMatchingObject = sourceObjects.index.map((_, object) => filter.matchesObject(object));
  let matches = buildRange(0, images.file.length).filter((image) => {
    if (!filter.matchesMethod(image)) return false;
    let isMatch = false;
    for (let label = images.labelOffset[image]; label < images.labelOffset[image + 1]; label++) {
      useCounts[labels.sourceObject[label]]++;
      isMatch ||= isMatchingObject[labels.sourceObject[label]];
    }
    return isMatch || buildRange(images.layerOffset[image], images.layerOffset[image + 1]).some(filter.matchesLayer);
  });
  if (state.view === "sources") {
    matches = buildRange(0, useCounts.length).filter((object) => useCounts[object] && isMatchingObject[object]);
    matches.sort((first, second) => useCounts[second] - useCounts[first]);
  }
  Object.assign(state, { filter, matches, useCounts });
  showPage(0);
}

// Return an element that shows the xyxy `crop` of an image file, with `boxes` drawn over it.
function createViewport(file, [width, height], boxes, crop = [0, 0, width, height]) {
  const cropWidth = crop[2] - crop[0];
  const cropHeight = crop[3] - crop[1];
  const formatPosition = ([x1, y1, x2, y2]) =>
    `left:${(100 * (x1 - crop[0])) / cropWidth}%;top:${(100 * (y1 - crop[1])) / cropHeight}%;` +
    `width:${(100 * (x2 - x1)) / cropWidth}%;height:${(100 * (y2 - y1)) / cropHeight}%;`;
  const style = `--aspect-ratio:${cropWidth / cropHeight};aspect-ratio:var(--aspect-ratio)`;
  const viewport = createElement("div", { className: "viewport", style });
  const imageStyle = formatPosition([0, 0, width, height]);
  viewport.append(createElement("img", { loading: "lazy", src: encodePath(file), alt: file, style: imageStyle }));
  for (const { box, object, isNamed } of boxes) {
    const classId = sourceObjects.classId[object];
    const element = createElement("div", {
      className: "box",
      title: `${names[classId]}, from ${getReference(object)}`,
      style: `${formatPosition(box)}--c:${colours[classId]}`,
    });
    if (isNamed) {
      element.append(createElement("bdi", {}, names[classId]));
      element.classList.toggle("at-top", box[1] < 0.05 * height);
      element.classList.toggle("at-right", box[0] > 0.8 * width);
      element.classList.toggle("unmatched", !state.filter.matchesObject(object));
    }
    viewport.append(element);
  }
  return viewport;
}

function createLabelledImage(image) {
  const boxes = getLabelRows(image).map((label) => ({
    box: getRow(labels.box, label, 4),
    object: labels.sourceObject[label],
    isNamed: true,
  }));
  return createViewport(images.file[image], getRow(images.size, image, 2), boxes);
}

function createImageCard(image, matchIndex) {
  const method = createElement("b", {}, methods[images.method[image]]);
  return createElement(
    "figure",
    {},
    createElement("button", { type: "button", onclick: () => showDetail(matchIndex) }, createLabelledImage(image)),
    createElement("figcaption", {}, method, ` ${getBasename(images.file[image])}`),
  );
}

// Crop the original. If the output lacks it or it has another suffix, crop the object's first copy.
function createCrop(object) {
  const sourceImage = sourceObjects.sourceImage[object];
  let file = sourceImages.file[sourceImage];
  let size = getRow(sourceImages.size, sourceImage, 2);
  let box = getRow(sourceObjects.box, object, 4);
  if (!BROWSER_IMAGE_SUFFIX.test(file)) {
    const label = labels.sourceObject.indexOf(object);
    const image = images.labelOffset.findLastIndex((offset) => offset <= label);
    [file, size, box] = [images.file[image], getRow(images.size, image, 2), getRow(labels.box, label, 4)];
  }
  const [x1, y1, x2, y2] = box;
  const radius = Math.max(x2 - x1, y2 - y1, 16) * (CROP_SCALE / 2);
  const [x, y] = [(x1 + x2) / 2, (y1 + y2) / 2];
  const viewport = createViewport(file, size, [{ box, object }], [x - radius, y - radius, x + radius, y + radius]);
  return createElement("a", { href: encodePath(file), target: "_blank" }, viewport);
}

function createSkipCheckbox(reference, caption) {
  const checkbox = createElement("input", { type: "checkbox", value: reference, className: "skip" });
  checkbox.onchange = () => {
    skippedReferences[checkbox.checked ? "add" : "delete"](reference);
    showSkippedReferences();
  };
  return createElement("label", {}, checkbox, caption);
}

function createSourceCard(object) {
  const reference = getReference(object);
  const showUses = () => {
    byId("detail").close();
    byId("class-filter").value = -1;
    byId("source-filter").value = reference;
    showView("images");
  };
  const usesButton = createElement("button", { type: "button", onclick: showUses }, formatCount(state.useCounts[object], "use"));
  const caption = createElement(
    "figcaption",
    {},
    createElement("div", {}, usesButton, createElement("bdi", {}, names[sourceObjects.classId[object]])),
    createElement("div", { title: reference }, createElement("small", {}, getBasename(reference))),
    createSkipCheckbox(reference, "Skip object"),
    createSkipCheckbox(getSourcePath(object), "Skip whole image"),
  );
  return createElement("figure", { className: "card" }, createCrop(object), caption);
}

function showPage(page) {
  const isImageView = state.view === "images";
  const pageCount = Math.max(Math.ceil(state.matches.length / PAGE_SIZE), 1);
  state.page = Math.min(Math.max(page, 0), pageCount - 1);
  const start = state.page * PAGE_SIZE;
  const createCard = isImageView ? createImageCard : createSourceCard;
  const cards = state.matches.slice(start, start + PAGE_SIZE).map((row, offset) => createCard(row, start + offset));
  byId("results").className = state.view;
  byId("results").replaceChildren(...cards);
  byId("match-count").textContent = formatCount(state.matches.length, isImageView ? "image" : "object");
  byId("page-number").value = state.page + 1;
  byId("page-count").textContent = `of ${pageCount}`;
  byId("previous-page").disabled = state.page === 0;
  byId("next-page").disabled = state.page === pageCount - 1;
  showSkippedReferences();
  scrollTo(0, Math.min(scrollY, document.querySelector("header").offsetHeight));
}

function showView(view) {
  state.view = view;
  for (const button of byId("views").children) button.ariaPressed = button.id === `view-${view}`;
  applyFilter();
}

function showDetail(matchIndex) {
  const image = state.matches[matchIndex];
  if (image === undefined) return;
  state.detailIndex = matchIndex;
  Object.assign(byId("detail-file"), { href: encodePath(images.file[image]), textContent: images.file[image] });
  byId("detail-image").replaceChildren(createLabelledImage(image));
  const objects = new Set(getLabelRows(image).map((label) => labels.sourceObject[label]));
  byId("detail-sources").replaceChildren(...[...objects].map(createSourceCard));
  showSkippedReferences();
  if (!byId("detail").open) byId("detail").showModal();
}

function showSkippedReferences() {
  const references = [...skippedReferences];
  for (const checkbox of document.querySelectorAll(".skip")) checkbox.checked = skippedReferences.has(checkbox.value);
  byId("skipped").hidden = !references.length;
  byId("skipped-count").textContent = `${formatCount(references.length, "source")} to skip.`;
  byId("command").textContent = references.map((reference) => `--skip-source ${quoteForShell(reference)}`).join(" ");
  byId("copy").textContent = "Copy";
  byId("download").href = `data:application/json,${encodeURIComponent(JSON.stringify(references, null, 1))}`;
}

for (const [id, captions, values] of [
  ["class-filter", names, sourceObjects.classId],
  ["method-filter", methods, images.method],
]) {
  const uniqueValues = [...new Set(values)].sort((first, second) => first - second);
  byId(id).append(...uniqueValues.map((value) => new Option(captions[value], value)));
  byId(id).onchange = applyFilter;
}
byId("source-filter").oninput = applyFilter;
byId("view-images").onclick = () => showView("images");
byId("view-sources").onclick = () => showView("sources");
byId("previous-page").onclick = () => showPage(state.page - 1);
byId("next-page").onclick = () => showPage(state.page + 1);
byId("page-number").onchange = ({ target }) => showPage(Math.floor(target.value) - 1);
byId("previous-image").onclick = () => showDetail(state.detailIndex - 1);
byId("next-image").onclick = () => showDetail(state.detailIndex + 1);
byId("close").onclick = () => byId("detail").close();
byId("labels").onchange = ({ target }) => document.body.classList.toggle("labels-hidden", !target.checked);
byId("detail").onkeydown = ({ key }) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (step) showDetail(state.detailIndex + step);
};
byId("clear").onclick = () => {
  skippedReferences.clear();
  showSkippedReferences();
};
showView("images");
