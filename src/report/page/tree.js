// The tree of sizes that the page shows: reading it, searching it, and putting its figures into words.
/* exported readTree, search, countKernels, fullName, humanSize, percent, trendOf, describeChange */

/** @typedef {"all" | "file" | "architecture" | "template" | "kernel" | "other"} Level */
/** @typedef {{old: number, new: number}} Change */
/** @typedef {"grown" | "shrunk" | "same" | "unknown"} Trend */

/**
 * A part as tree.rs writes it. Its texts are indices into one list of strings.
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
 * A part of the GPU code.
 * @typedef {object} Part
 * @property {Level} level
 * @property {string} name
 * @property {string} parameters A kernel's parameter list; empty for any other part.
 * @property {number} size Its unpacked bytes; zero if only the older release has it.
 * @property {number} unnamed The number of kernels that it stands for, if they are too small to be named.
 * @property {Change | undefined} change How it differs from the older release, if that is known.
 * @property {Part[]} children Largest first.
 */

/**
 * @param {string} json
 * @returns {Part}
 */
function readTree(json) {
    /** @type {{strings: string[], root: StoredPart}} */
    const { strings, root } = JSON.parse(json);
    /** @type {(stored: StoredPart) => Part} */
    const read = (stored) => ({
        level: stored.level,
        name: strings[stored.name],
        parameters: stored.parameters === undefined ? "" : strings[stored.parameters],
        size: stored.size,
        unnamed: stored.unnamed ?? 0,
        change: stored.change,
        children: (stored.children ?? []).map(read).sort(largestFirst),
    });
    return read(root);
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
        const name = fullName(child).toLowerCase();
        const found = search(child, words.filter((word) => !name.includes(word)));
        if (found === child || found.children.length > 0) {
            children.push(found);
        }
    }
    const size = children.reduce((sum, child) => sum + child.size, 0);
    // The change is that of the whole part, so it says nothing of a piece.
    const change = size === part.size ? part.change : undefined;
    return { ...part, size, change, children: children.sort(largestFirst) };
}

/**
 * The number of kernels in a part, where each architecture's copy counts.
 * @param {Part} part
 * @returns {number}
 */
function countKernels(part) {
    const own = part.level === "kernel" && part.size > 0 ? 1 : part.unnamed;
    return part.children.reduce((sum, child) => sum + countKernels(child), own);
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
