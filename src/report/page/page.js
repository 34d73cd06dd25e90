// Draws the treemap and its list, and answers the mouse and the keyboard. Names only ever go into the page as text.

/** The height of a tile's label, in pixels. page.css has it too. */
const LABEL_HEIGHT = 22;
/** The widths, in pixels, from which a box has room for its size, and for its change too. */
const NARROWEST_LABEL = 68;
const NARROWEST_CHANGE = 160;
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
const everything = readTree(byId("tree").textContent ?? "");
const isCompared = everything.change !== undefined;

/** The parts from the top of what the search leaves down to the one that fills the map. */
let trail = everything.children.length === 1 ? [everything, everything.children[0]] : [everything];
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
 * A part's name where room is short: a file goes without its folder, and a kernel without its template's name.
 * @param {Part} part
 * @param {Part} parent
 */
function shortName(part, parent) {
    if (part.level === "kernel" && part.name.startsWith(parent.name) && part.name !== parent.name) {
        return part.name.slice(parent.name.length);
    }
    return part.level === "file" ? part.name.slice(part.name.lastIndexOf("/") + 1) : part.name;
}

/**
 * All that is known of a part's size, as a line.
 * @param {Part} part
 */
function figures(part) {
    const kernels = part.level === "kernel" ? 0 : countKernels(part);
    const facts = [
        humanSize(part.size),
        `${percent(part.size, everything.size)} of all`,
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
 * @param {Part} parent
 * @param {Box} box
 */
function drawBox(tag, part, parent, box) {
    const drawn = element(tag, `box ${part.level} ${isCompared ? trendOf(part) : "plain"}`);
    drawn.style.left = `${box.x}px`;
    drawn.style.top = `${box.y}px`;
    drawn.style.width = `${box.width}px`;
    drawn.style.height = `${box.height}px`;
    if (box.width >= NARROWEST_LABEL && box.height >= LABEL_HEIGHT) {
        const name = element("span", "name", (TREND_MARKS.get(trendOf(part)) ?? "") + shortName(part, parent));
        const label = element("span", "label", name, element("span", "size", humanSize(part.size)));
        if (TREND_MARKS.has(trendOf(part)) && box.width >= NARROWEST_CHANGE) {
            label.append(element("span", "size", describeChange(part)));
        }
        drawn.append(label);
    }
    return drawn;
}

/**
 * A child of the current part, with its own children inside it if they fit.
 * @param {Part} part
 * @param {Box} box
 * @param {number} index
 */
function drawTile(part, box, index) {
    const button = drawBox("button", part, current(), box);
    button.style.setProperty("--hue", `${HUES[index % HUES.length]}`);
    button.tabIndex = index === 0 ? 0 : -1;
    button.setAttribute("aria-label", `${part.name}, ${figures(part)}`);
    if (part.children.length > 0 && box.width >= NARROWEST_LABEL && box.height >= 2.5 * LABEL_HEIGHT) {
        const inside = element("span", "inside");
        for (const child of arrange(part, box.width - 8, box.height - LABEL_HEIGHT - 6)) {
            inside.append(drawBox("span", child.part, part, child.box));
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
    button.addEventListener("mousemove", () => showDetails(part));
    button.addEventListener("click", () => (part.children.length > 0 ? zoomTo([...trail, part]) : showDetails(part)));
    return button;
}

function drawMap() {
    const placed = arrange(current(), map.clientWidth, map.clientHeight);
    tiles = placed.map(({ part, box }, index) => ({ part, box, button: drawTile(part, box, index) }));
    map.replaceChildren(...tiles.map((tile) => tile.button));
    if (tiles.length === 0) {
        map.append(element("p", "empty", searchBox.value.trim() ? "Nothing here matches." : "There is no code here."));
    }
}

function drawTrail() {
    const steps = trail.map((part, depth) => {
        const button = element("button", "", shortName(part, everything));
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
    const growth = ({ change }) => (change ? change.new - change.old : 0);
    const parts = [...current().children];
    if (order.value === "growth") {
        parts.sort((one, other) => growth(other) - growth(one));
    }
    const rows = parts.slice(0, count).map((part) => {
        const name = element("span", "name", shortName(part, current()));
        const button = element("button", "", name, element("span", "size", humanSize(part.size)));
        if (TREND_MARKS.has(trendOf(part))) {
            button.append(element("span", `change ${trendOf(part)}`, describeChange(part)));
        }
        button.style.setProperty("--share", percent(part.size, current().size));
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

function draw() {
    drawTrail();
    drawMap();
    drawList(ROWS_AT_ONCE);
    byId("list").scrollTop = 0;
    byId("status").textContent = `${searchBox.value.trim() ? "Matches: " : ""}${figures(current())}`;
    showDetails(current());
}

/**
 * Puts the focus on a part's tile, or else on the first one.
 * @param {Part} [part]
 */
function focusTile(part) {
    const tile = tiles.find((candidate) => candidate.part === part) ?? tiles.at(0);
    (tile?.button ?? map).focus();
}

/** @param {Part[]} newTrail */
function zoomTo(newTrail) {
    const cameFrom = trail.at(newTrail.length);
    trail = newTrail;
    draw();
    focusTile(cameFrom);
}

/** Shows what the search box leaves, and stays zoomed in as far as there are matches. */
function applySearch() {
    const words = searchBox.value.toLowerCase().split(/\s+/).filter((word) => word !== "");
    const wanted = trail.slice(1);
    trail = [search(everything, words)];
    for (const step of wanted) {
        const same = current().children.find((child) => child.level === step.level && child.name === step.name);
        if (!same) {
            break;
        }
        trail.push(same);
    }
    draw();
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

byId("explorer").hidden = false;
byId("comparison").hidden = !isCompared;
draw();
document.addEventListener("keydown", onKey);
searchBox.addEventListener("input", applySearch);
order.addEventListener("change", () => drawList(ROWS_AT_ONCE));
new ResizeObserver(onResize).observe(map);
