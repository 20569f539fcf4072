// Finding a phrase in a model's text, and marking it where it is shown.

// Markdown and TeX that a reader does not see. runs/transcripts.py has the same patterns, for the viewer.
const MARK = /(?:[*_`$#|{}]|\\[()[\]]|\\(?:boxed|text[a-z]{0,2}|emph|underline)\{|\\(?="))/.source;
const SPACE = /(?:\s|\\n)/.source;
const MAX_HITS = 500; // marked in one step

// A pattern for the text in any case and spacing, with any marks between its characters. Null for no text.
function phrasePattern(text) {
  const gap = (before, space, sign) => {
    // Marks before a mark that is sought could be matched in very many ways. And 2*3 is not 23.
    if (sign === "\\" && space) return /\s[\s*$]{0,200}/.source;
    if ("*_`$#|{}\\".includes(sign) || /^\p{Nd}+$/u.test(before + space + sign)) return space && `${SPACE}+`;
    return `${MARK}{0,9}${space && `${SPACE}(?:${MARK}|${SPACE}){0,200}`}`;
  };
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
