// The geometry of a treemap.
/* exported squarify, nearestInDirection */

/** @typedef {{x: number, y: number, width: number, height: number}} Box */
/** @typedef {{x: number, y: number}} Direction */

/**
 * Splits a box into one box for each size, with areas in proportion. It lays strips along the shorter side, and ends
 * a strip when one more box would make its boxes less square.
 * @param {number[]} sizes Positive, and largest first.
 * @param {Box} whole
 * @returns {Box[]}
 */
function squarify(sizes, whole) {
    const scale = (whole.width * whole.height) / sizes.reduce((sum, size) => sum + size, 0);
    const areas = sizes.map((size) => size * scale);
    const free = { ...whole };
    const boxes = [];
    while (boxes.length < areas.length) {
        const isColumn = free.width >= free.height;
        const length = isColumn ? free.height : free.width;
        const strip = nextStrip(areas, boxes.length, length);
        const thickness = strip.reduce((sum, area) => sum + area, 0) / length;
        let position = isColumn ? free.y : free.x;
        for (const area of strip) {
            const extent = area / thickness;
            if (isColumn) {
                boxes.push({ x: free.x, y: position, width: thickness, height: extent });
            } else {
                boxes.push({ x: position, y: free.y, width: extent, height: thickness });
            }
            position += extent;
        }
        if (isColumn) {
            free.x += thickness;
            free.width -= thickness;
        } else {
            free.y += thickness;
            free.height -= thickness;
        }
    }
    return boxes;
}

/**
 * The areas from `start` on that make the best strip of this length. It has at least one.
 * @param {number[]} areas
 * @param {number} start
 * @param {number} length
 * @returns {number[]}
 */
function nextStrip(areas, start, length) {
    let end = start;
    let sum = 0;
    let best = Infinity;
    while (end < areas.length) {
        sum += areas[end];
        const squareArea = (sum / length) ** 2;
        const worstAspect = Math.max(areas[start] / squareArea, squareArea / areas[end]);
        if (worstAspect > best) {
            break;
        }
        best = worstAspect;
        end += 1;
    }
    return areas.slice(start, end);
}

/**
 * The index of the box that an arrow key leads to from one box; that of the same box if none lies that way.
 * @param {Box[]} boxes
 * @param {number} from
 * @param {Direction} direction
 * @returns {number}
 */
function nearestInDirection(boxes, from, direction) {
    const start = boxes[from];
    // The middle of the edge that the step leaves by.
    const x = start.x + (start.width * (1 + direction.x)) / 2;
    const y = start.y + (start.height * (1 + direction.y)) / 2;
    let nearest = from;
    let shortest = Infinity;
    boxes.forEach((box, index) => {
        const ahead = (box.x + box.width / 2 - x) * direction.x + (box.y + box.height / 2 - y) * direction.y;
        const distance = Math.hypot(
            Math.max(box.x - x, 0, x - box.x - box.width),
            Math.max(box.y - y, 0, y - box.y - box.height),
        );
        if (index !== from && ahead > 0 && distance < shortest) {
            nearest = index;
            shortest = distance;
        }
    });
    return nearest;
}
