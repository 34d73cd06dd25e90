// Draws the treemap and its list, and answers the mouse and the keyboard. Names only ever go into the page as text.

/** The height of a tile's label, in pixels. page.css has it too. */
const LABEL_HEIGHT = 22;
/** The widths, in pixels, from which a box has room for its size, and for its change too. */
const NARROWEST_LABEL = 68;
const NARROWEST_CHANGE = 160;
/** The width of an average character of a name, in pixels, and of the size that stands beside one in the list. */
const CHARACTER_WIDTH = 7.5;
const SIZE_WIDTH = 90;
/** A box with a shorter side than this, in pixels, is not drawn. The list has its part all the same. */
const SMALLEST_SIDE = 3;
/** The rows that the list begins with, and gains each time that more are asked for. */
const ROWS_AT_ONCE = 100;
/** The hues that tell neighbouring tiles apart. */
const HUES = [212, 168, 38, 268, 340, 95, 190, 18];
/** @type {Map<Trend, string>} */
const TREND_MARKS = new Map([
    ["grown", "▲ "],
    ["shrunk", "▼ "],
]);
/** @type {Map<string, Direction>} */
const ARROWS = new Map([
    ["ArrowLeft", { x: -1, y: 0 }],
    ["ArrowRight", { x: 1, y: 0 }],
    ["ArrowUp", { x: 0, y: -1 }],
    ["ArrowDown", { x: 0, y: 1 }],
]);

const map = byId("map");
const searchBox = /** @type {HTMLInputElement} */ (byId("search"));
const order = /** @type {HTMLSelectElement} */ (byId("order"));
const { everything, isCompared } = readTree(byId("tree").textContent ?? "");
const allCode = everything.children.flatMap((file) => file.children).filter((part) => part.level === "code");
const unpackedSize = sumOf(allCode.flatMap((code) => code.children), (part) => part.size);
/** A single file opens on its GPU code. */
const firstPath = everything.children.length === 1 ? [everything.children[0].name, "GPU code"] : [];

let view = readView(location.hash);
/** The parts from the top of what the search leaves down to the one that fills the map. */
let trail = [everything];
/** @type {{part: Part, box: Box, button: HTMLElement}[]} */
let tiles = [];

/** @param {string} id */
function byId(id) {
    const found = document.getElementById(id);
    if (!found) {
        throw new Error(`the page has no element "${id}"`);
    }
    return found;
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} content Strings become text, never markup.
 */
function element(tag, className, ...content) {
    const made = document.createElement(tag);
    made.className = className;
    made.append(...content);
    return made;
}

/** The part that fills the map. */
function current() {
    return trail[trail.length - 1];
}

/**
 * All that is known of a part's size, as a line.
 * @param {Part} part
 */
function figures(part) {
    const kernels = part.level === "kernel" ? 0 : countKernels(part);
    const share = part.isUnpacked
        ? `${percent(part.size, unpackedSize)} of the unpacked GPU code`
        : `${percent(part.size, everything.size)} of all files`;
    const inside = sumOf(part.children, (child) => child.size);
    const facts = [
        humanSize(part.size),
        part.isFiltered || part.level === "all" ? "" : share,
        part.level === "code" && inside !== part.size ? `${humanSize(inside)} unpacked` : "",
        kernels > 0 ? `${kernels.toLocaleString("en")} ${kernels === 1 ? "kernel" : "kernels"}` : "",
        describeChange(part),
    ];
    return facts.filter((fact) => fact !== "").join(" · ");
}

/** @param {Part} part */
function showDetails(part) {
    byId("figures").textContent = figures(part);
    byId("name").textContent = fullName(part);
}

/**
 * The children of a part that are large enough to draw in a box, each with its own box.
 * @param {Part} parent
 * @param {number} width
 * @param {number} height
 */
function arrange(parent, width, height) {
    const parts = parent.children.filter((child) => child.size > 0);
    const boxes = squarify(parts.map((part) => part.size), { x: 0, y: 0, width, height });
    const placed = parts.map((part, index) => ({ part, box: boxes[index] }));
    return placed.filter(({ box }) => Math.min(box.width, box.height) >= SMALLEST_SIDE);
}

/**
 * A box of the map, with a label if there is room for one.
 * @param {string} tag
 * @param {Part} part
 * @param {(part: Part, room: number) => string} nameOf
 * @param {Box} box
 */
function drawBox(tag, part, nameOf, box) {
    const drawn = element(tag, `box ${part.level} ${isCompared ? trendOf(part) : "plain"}`);
    drawn.style.left = `${box.x}px`;
    drawn.style.top = `${box.y}px`;
    drawn.style.width = `${box.width}px`;
    drawn.style.height = `${box.height}px`;
    if (box.width >= NARROWEST_LABEL && box.height >= LABEL_HEIGHT) {
        const mark = TREND_MARKS.get(trendOf(part)) ?? "";
        // A tile with others inside it has its size on the same line.
        const width = box.width - 10 - (tag === "button" && hasInside(part, box) ? SIZE_WIDTH / 1.5 : 0);
        const name = element("span", "name", mark + nameOf(part, Math.floor(width / CHARACTER_WIDTH) - mark.length));
        const label = element("span", "label", name, element("span", "size", humanSize(part.size)));
        if (TREND_MARKS.has(trendOf(part)) && box.width >= NARROWEST_CHANGE) {
            label.append(element("span", "size", describeChange(part)));
        }
        drawn.append(label);
    }
    return drawn;
}

/**
 * Whether a part's children are drawn inside its tile. A narrow one needs its room for its name and size.
 * @param {Part} part
 * @param {Box} box
 */
function hasInside(part, box) {
    return part.children.length > 0 && box.width >= NARROWEST_CHANGE && box.height >= 2.5 * LABEL_HEIGHT;
}

/**
 * A child of the current part, with its own children inside it if they fit.
 * @param {Part} part
 * @param {Box} box
 * @param {number} index
 * @param {(part: Part, room: number) => string} nameOf
 */
function drawTile(part, box, index, nameOf) {
    const button = drawBox("button", part, nameOf, box);
    button.style.setProperty("--hue", `${HUES[index % HUES.length]}`);
    button.tabIndex = index === 0 ? 0 : -1;
    button.setAttribute("aria-label", `${part.name}, ${figures(part)}`);
    if (hasInside(part, box)) {
        const nameOfChild = tellingNames(part);
        const inside = element("span", "inside");
        for (const child of arrange(part, box.width - 8, box.height - LABEL_HEIGHT - 6)) {
            inside.append(drawBox("span", child.part, nameOfChild, child.box));
        }
        button.classList.add("parent");
        button.append(inside);
    }
    button.addEventListener("focus", () => {
        // The map is one stop for the Tab key, which returns to the tile that was left.
        tiles.forEach((tile) => (tile.button.tabIndex = tile.button === button ? 0 : -1));
    });
    return connect(button, part);
}

/**
 * Makes a button stand for a child of the current part.
 * @param {HTMLElement} button
 * @param {Part} part
 */
function connect(button, part) {
    button.addEventListener("focus", () => showDetails(part));
    button.addEventListener("mousemove", () => {
        if (!picked()) {
            showDetails(part);
        }
    });
    button.addEventListener("click", () => (part.children.length > 0 ? zoomTo([...trail, part]) : pick(part)));
    button.dataset.name = fullName(part);
    button.classList.toggle("picked", part === picked());
    return button;
}

/** The child of the current part that has been clicked, and so stays in the details. */
function picked() {
    return view.picked === "" ? undefined : current().children.find((child) => fullName(child) === view.picked);
}

/** @param {Part} part A second click lets it go. */
function pick(part) {
    change({ ...view, picked: part === picked() ? "" : fullName(part) }, "replace");
    for (const button of byId("explorer").querySelectorAll("button")) {
        button.classList.toggle("picked", button.dataset.name === view.picked);
    }
    showDetails(part);
}

/** What a search cannot find; empty if it can find everything. */
function searchLimit() {
    const unnamed = countUnnamed(everything).toLocaleString("en");
    const remedy = "hipcc-guard inspect --by kernel --top 0 lists them all";
    return unnamed === "0" ? "" : ` The ${unnamed} smallest kernels have no names on this page; ${remedy}.`;
}

function drawMap() {
    const placed = arrange(current(), map.clientWidth, map.clientHeight);
    const nameOf = tellingNames(current());
    tiles = placed.map(({ part, box }, index) => ({ part, box, button: drawTile(part, box, index, nameOf) }));
    map.replaceChildren(...tiles.map((tile) => tile.button));
    if (tiles.length === 0) {
        const isInVain = current().isFiltered && current().children.length === 0;
        map.append(element("p", "empty", isInVain ? `Nothing here matches.${searchLimit()}` : "There is nothing here."));
    }
}

function drawTrail() {
    const steps = trail.map((part, depth) => {
        const button = element("button", "", depth === 0 ? part.name : tellingNames(trail[depth - 1])(part, Infinity));
        button.addEventListener("click", () => zoomTo(trail.slice(0, depth + 1)));
        if (part === current()) {
            button.setAttribute("aria-current", "location");
        }
        return element("li", "", button);
    });
    byId("trail").replaceChildren(...steps);
}

/** @param {number} count The number of rows to show. */
function drawList(count) {
    /** @type {(part: Part) => number} */
    const step = (part) => (part.change ? Math.abs(part.change.new - part.change.old) : 0);
    const parts = [...current().children];
    if (order.value === "change") {
        parts.sort((one, other) => step(other) - step(one));
    }
    const nameOf = tellingNames(current());
    const room = Math.floor((byId("list").clientWidth - SIZE_WIDTH) / CHARACTER_WIDTH);
    const whole = sumOf(parts, (part) => part.size);
    const rows = parts.slice(0, count).map((part) => {
        const name = element("span", "name", nameOf(part, room));
        const button = element("button", "", name, element("span", "size", humanSize(part.size)));
        if (TREND_MARKS.has(trendOf(part))) {
            button.append(element("span", `change ${trendOf(part)}`, describeChange(part)));
        }
        button.style.setProperty("--share", percent(part.size, whole));
        return element("li", "", connect(button, part));
    });
    if (parts.length > count) {
        const more = element("button", "more", `Show more (${parts.length - count} left)`);
        more.addEventListener("click", () => {
            drawList(count + ROWS_AT_ONCE);
            byId("list").querySelectorAll("button")[count].focus();
        });
        rows.push(element("li", "", more));
    }
    byId("list").replaceChildren(...rows);
}

/** Shows the view. A search that leaves nothing of a part shows what is above it, and the zoom comes back after. */
function draw() {
    const words = view.query.toLowerCase().split(/\s+/).filter((word) => word !== "");
    trail = trailOf(search(everything, words), view.path ?? firstPath);
    if (searchBox.value !== view.query) {
        searchBox.value = view.query;
    }
    drawTrail();
    drawMap();
    drawList(ROWS_AT_ONCE);
    byId("list").scrollTop = 0;
    const isSearched = words.length > 0;
    byId("status").textContent = isSearched ? `Matches: ${figures(current())}.${searchLimit()}` : figures(current());
    showDetails(picked() ?? current());
}

/**
 * Makes a view the page's address, so that it can be reloaded and shared.
 * @param {View} newView
 * @param {"push" | "replace"} how Whether the Back button returns to the view before.
 */
function change(newView, how) {
    view = newView;
    try {
        history[how === "push" ? "pushState" : "replaceState"](null, "", writeView(view));
    } catch {
        // A viewer that shows the page in a sandbox has no address for it.
    }
}

/**
 * Puts the focus on a part's tile, or else on the first one.
 * @param {Part} [part]
 */
function focusTile(part) {
    const tile = tiles.find((candidate) => part && fullName(candidate.part) === fullName(part)) ?? tiles.at(0);
    (tile?.button ?? map).focus({ preventScroll: true });
}

/** @param {Part[]} newTrail */
function zoomTo(newTrail) {
    const cameFrom = trail.at(newTrail.length);
    change({ ...view, path: newTrail.slice(1).map(fullName), picked: "" }, "push");
    draw();
    focusTile(cameFrom);
}

/** @param {KeyboardEvent} event */
function onKey(event) {
    if (event.ctrlKey || event.altKey || event.metaKey || event.target === order) {
        return;
    }
    const focused = tiles.findIndex((tile) => tile.button === event.target);
    const direction = ARROWS.get(event.key);
    if (event.target === searchBox) {
        if (event.key !== "Enter") {
            return;
        }
        focusTile();
    } else if (event.key === "/") {
        searchBox.focus();
        searchBox.select();
    } else if ((event.key === "Escape" || event.key === "Backspace") && trail.length > 1) {
        zoomTo(trail.slice(0, -1));
    } else if (direction && focused >= 0) {
        tiles[nearestInDirection(tiles.map((tile) => tile.box), focused, direction)].button.focus();
    } else {
        return;
    }
    event.preventDefault();
}

/** Lays the map out for its new size, and keeps the focus where it was. */
function onResize() {
    const focused = tiles.find((tile) => tile.button === document.activeElement);
    drawMap();
    if (focused) {
        focusTile(focused.part);
    }
}

byId("no-script").hidden = true;
byId("explorer").hidden = false;
byId("comparison").hidden = !isCompared;
draw();
document.addEventListener("keydown", onKey);
searchBox.addEventListener("input", () => {
    change({ ...view, query: searchBox.value }, "replace");
    draw();
});
window.addEventListener("popstate", () => {
    view = readView(location.hash);
    draw();
});
order.addEventListener("change", () => drawList(ROWS_AT_ONCE));
new ResizeObserver(onResize).observe(map);
