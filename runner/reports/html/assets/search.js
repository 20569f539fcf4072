// Finding a phrase in a model's text, and marking it where it is shown.

const MAX_HITS = 500; // marked in one step

// A pattern for the text in any case and spacing, with any marks between its characters. Null for no text.
function phrasePattern(text) {
  // search.py gives the gaps, so that the file and the viewer find the same.
  const gap = (before, space, sign) => DATA.gaps.find(([between]) => new RegExp(`^(?:${between})$`, "u").test(before + (space && " ") + sign))[1];
  const signs = [...text.trim().matchAll(/(\s*)(\S)/gu)];
  const parts = signs.map(([, space, sign], at) => (at ? gap(signs[at - 1][2], space, sign) : "") + sign.replace(/[\\^$.*+?()[\]{}|]/, "\\$&"));
  return parts.length ? new RegExp(parts.join(""), "giu") : null;
}

const holdsPhrase = (pieces, pattern) => pieces.some((piece) => typeof piece !== "number" && [piece].flat().join("").search(pattern) >= 0);

// The text that is shown, with each formula as it was written, and where each text node and formula stands in it.
function shownText(root) {
  const places = [];
  let text = "";
  const visit = (node) => {
    const own = node instanceof Text ? node.data : node.written;
    if (own !== undefined) return places.push({ node, start: text.length, end: (text += own).length });
    if (node.matches(".gap")) return (text += "\0");
    const edge = node.matches("pre, .block, li, th, td") ? " " : "";
    text += edge;
    node.childNodes.forEach(visit);
    text += edge;
  };
  visit(root);
  return { text, places };
}

// Marks each hit under `root`, and says whether there was one. A hit may have several marks, of which one is `first`.
function markHits(root, pattern) {
  const { text, places } = shownText(root);
  const hits = [];
  for (const hit of text.matchAll(pattern)) if (hits.push([hit.index, hit.index + hit[0].length]) === MAX_HITS) break;
  // From the end, so that splitting a node leaves the earlier places true.
  for (const [from, to] of hits.reverse()) {
    const covered = places.filter(({ start, end }) => start < to && from < end && start < end);
    for (const { node, start } of covered) {
      const mark = el("mark", { class: node === covered[0].node ? "hit first" : "hit" });
      if (node instanceof Text) {
        const range = new Range();
        range.setStart(node, Math.max(0, from - start));
        range.setEnd(node, Math.min(node.length, to - start));
        range.surroundContents(mark);
      } else if (!node.querySelector(".hit")) fill(node, build(mark, {}, [...node.childNodes]));
    }
  }
  return hits.length > 0;
}
