// The tree of sizes that the page shows: reading it, searching it, and putting its figures into words.
/* exported readTree, search, countKernels, countUnnamed, sumOf, fullName, humanSize, percent, trendOf, describeChange */

/** @typedef {"all" | "file" | "code" | "architecture" | "template" | "kernel" | "other"} Level */
/** @typedef {{old: number, new: number}} Change */
/** @typedef {"grown" | "shrunk" | "same" | "unknown"} Trend */

/**
 * A part as treemap.rs writes it. Its texts are indices into one list of strings.
 * @typedef {object} StoredPart
 * @property {Level} level
 * @property {number} name
 * @property {number} [parameters]
 * @property {number} size
 * @property {number} [unnamed]
 * @property {Change} [change]
 * @property {StoredPart[]} [children]
 */

/**
 * A part of the release.
 * @typedef {object} Part
 * @property {Level} level
 * @property {string} name
 * @property {string} parameters A kernel's parameter list; empty for any other part.
 * @property {number} size Its bytes; zero if only the older release has it.
 * @property {boolean} isUnpacked Whether it lies within GPU code, whose bytes count as they are once unpacked.
 * @property {boolean} isFiltered Whether its figures are only those of what a search has left of it.
 * @property {number} unnamed The number of kernels that it stands for, if they are too small to be named.
 * @property {Change | undefined} change How it differs from the older release, if that is known.
 * @property {Part[]} children Largest first.
 */

/**
 * @param {string} json
 * @returns {{everything: Part, isCompared: boolean}}
 */
function readTree(json) {
    /** @type {{strings: string[], root: StoredPart, is_compared: boolean}} */
    const { strings, root, is_compared: compared } = JSON.parse(json);
    /** @type {(stored: StoredPart, isUnpacked: boolean) => Part} */
    const read = (stored, isUnpacked) => ({
        level: stored.level,
        name: strings[stored.name],
        parameters: stored.parameters === undefined ? "" : strings[stored.parameters],
        size: stored.size,
        isUnpacked,
        isFiltered: false,
        unnamed: stored.unnamed ?? 0,
        change: stored.change,
        children: (stored.children ?? []).map((child) => read(child, isUnpacked || stored.level === "code")).sort(largestFirst),
    });
    return { everything: read(root, false), isCompared: compared };
}

/**
 * @param {Part[]} parts
 * @param {(part: Part) => number} figure
 */
function sumOf(parts, figure) {
    return parts.reduce((sum, part) => sum + figure(part), 0);
}

/**
 * @param {Part} one
 * @param {Part} other
 */
function largestFirst(one, other) {
    return other.size - one.size;
}

/** @param {Part} part */
function fullName(part) {
    return part.name + part.parameters;
}

/**
 * What is left of a part when only those below it are kept whose names, with their parents' names, hold every word.
 * @param {Part} part
 * @param {string[]} words In lower case.
 * @returns {Part}
 */
function search(part, words) {
    if (words.length === 0) {
        return part;
    }
    const children = [];
    for (const child of part.children) {
        // Every file's code has the same name, which tells nothing.
        const name = child.level === "code" ? "" : fullName(child).toLowerCase();
        const found = search(child, words.filter((word) => !name.includes(word)));
        if (found === child || found.children.length > 0) {
            children.push(found);
        }
    }
    const isKnown = children.length > 0 && children.every((child) => child.change);
    const size = sumOf(children, (child) => child.size);
    const change = isKnown ? { old: sumOf(children, (child) => child.change?.old ?? 0), new: size } : undefined;
    return { ...part, size, change, isFiltered: true, children: children.sort(largestFirst) };
}

/**
 * The number of kernels in a part that are too small to be named, and so cannot be searched for.
 * @param {Part} part
 * @returns {number}
 */
function countUnnamed(part) {
    return part.unnamed + sumOf(part.children, countUnnamed);
}

/**
 * The number of kernels in a part, where each architecture's copy counts.
 * @param {Part} part
 * @returns {number}
 */
function countKernels(part) {
    const own = part.level === "kernel" && part.size > 0 ? 1 : part.unnamed;
    return own + sumOf(part.children, countKernels);
}

/**
 * A size in powers of 1000, as the tables give it.
 * @param {number} bytes
 */
function humanSize(bytes) {
    if (bytes < 1000) {
        return `${bytes} B`;
    }
    if (bytes < 999_950) {
        return `${(bytes / 1e3).toFixed(1)} kB`;
    }
    return bytes < 999_950_000 ? `${(bytes / 1e6).toFixed(1)} MB` : `${(bytes / 1e9).toFixed(2)} GB`;
}

/**
 * @param {number} part
 * @param {number} whole
 */
function percent(part, whole) {
    return `${((100 * part) / Math.max(whole, 1)).toFixed(1)}%`;
}

/**
 * @param {Part} part
 * @returns {Trend}
 */
function trendOf({ change }) {
    if (!change) {
        return "unknown";
    }
    if (change.new === change.old) {
        return "same";
    }
    return change.new > change.old ? "grown" : "shrunk";
}

/**
 * A part's change with an arrow and a sign, so that it does not rest on colour. It is empty if that is not known.
 * @param {Part} part
 */
function describeChange({ change }) {
    if (!change) {
        return "";
    }
    const step = Math.abs(change.new - change.old);
    if (step === 0) {
        return "unchanged";
    }
    if (change.new > change.old) {
        return `▲ +${humanSize(step)} (${change.old === 0 ? "new" : percent(step, change.old)})`;
    }
    return `▼ −${humanSize(step)} (${change.new === 0 ? "gone" : percent(step, change.old)})`;
}
