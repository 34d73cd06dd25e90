// What the reader has chosen to see, as the page's address holds it, and how names are shortened for it.
/* exported readView, writeView, trailOf, tellingNames */

/**
 * @typedef {object} View
 * @property {string[] | undefined} path The full names of the parts that are zoomed into; undefined at the start.
 * @property {string} query
 * @property {string} picked The full name of the part that has been clicked; empty if none has.
 */

/**
 * @param {string} hash
 * @returns {View}
 */
function readView(hash) {
    const fields = new URLSearchParams(hash.slice(1));
    // The first name is empty, and stands for the top.
    const path = fields.has("in") ? fields.getAll("in").slice(1) : undefined;
    return { path, query: fields.get("find") ?? "", picked: fields.get("pick") ?? "" };
}

/** @param {View} chosen */
function writeView(chosen) {
    const steps = chosen.path ? ["", ...chosen.path].map((name) => ["in", name]) : [];
    const others = [["find", chosen.query], ["pick", chosen.picked]].filter(([, value]) => value !== "");
    return `#${new URLSearchParams([...steps, ...others])}`;
}

/**
 * The parts from the top down along a path, as far as they are there.
 * @param {Part} top
 * @param {string[]} path
 */
function trailOf(top, path) {
    const parts = [top];
    for (const name of path) {
        const next = parts[parts.length - 1].children.find((child) => fullName(child) === name);
        if (!next || next.children.length === 0) {
            break;
        }
        parts.push(next);
    }
    return parts;
}

/**
 * A function that gives each child of a part a name of at most so many characters. A kernel goes without its template's
 * name, and a file without its folder unless another has its name. What tells it from its siblings is cut last.
 * @param {Part} parent
 * @returns {(part: Part, room: number) => string}
 */
function tellingNames(parent) {
    /** @type {(part: Part) => string} */
    const lastOf = (part) => part.name.slice(part.name.lastIndexOf("/") + 1);
    /** @type {Map<string, number>} */
    const uses = new Map();
    parent.children.forEach((child) => uses.set(lastOf(child), (uses.get(lastOf(child)) ?? 0) + 1));
    /** @type {(part: Part) => string} */
    const shortOf = (part) => {
        if (part.level === "kernel" && part.name.startsWith(parent.name) && part.name !== parent.name) {
            return part.name.slice(parent.name.length);
        }
        return part.level === "file" && uses.get(lastOf(part)) === 1 ? lastOf(part) : part.name;
    };
    const sorted = parent.children.map(shortOf).sort();
    const places = new Map(sorted.map((name, index) => [name, index]));
    return (part, room) => {
        const name = shortOf(part);
        const place = places.get(name) ?? 0;
        const shared = Math.max(sharedLength(name, sorted[place - 1]), sharedLength(name, sorted[place + 1]));
        // The style sheet cuts the end, so the front goes only if the first difference would be lost with that.
        const isCutInTime = name.length <= room || shared + 4 <= room;
        return isCutInTime ? name : `…${name.slice(Math.min(name.length - room + 1, shared - Math.floor(room / 2)))}`;
    };
}

/**
 * @param {string} one
 * @param {string} [other]
 */
function sharedLength(one, other = "") {
    let length = 0;
    while (length < one.length && one[length] === other[length]) {
        length += 1;
    }
    return length;
}
