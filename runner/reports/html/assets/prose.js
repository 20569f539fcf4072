// A model's text, with its maths typeset, its code set apart and the extracted answer marked.

const [PIECES, FORMULA_TABLE] = JSON.parse(document.getElementById("maths").textContent);
const FORMULAS = new Map(Object.entries(FORMULA_TABLE));

const mathml = (tag, attributes, content) =>
  build(document.createElementNS("http://www.w3.org/1998/Math/MathML", tag), attributes, [content]);

// Browsers stretch every bracket to its row's height and pad some, where TeX stretches only those that ask.
function mathNode([tag, attributes, content]) {
  const isBracket = tag === "mo" && /^[()[\]{}|‖⌊⌋⌈⌉⟨⟩]$/.test(content) && !attributes.minsize;
  const children = typeof content === "string" ? content : content.map(mathNode);
  return mathml(tag, isBracket ? { stretchy: "false", lspace: 0, rspace: 0, ...attributes } : attributes, children);
}

const answerMark = (content) => el("mark", { title: "The extracted answer" }, content);

// `text` from `start` to `end`, with any part of it that lies inside `mark` marked.
function marked(text, start, end, mark) {
  const [from, to] = [Math.max(start, mark[0]), Math.min(end, mark[1])];
  if (from >= to) return [text.slice(start, end)];
  return [text.slice(start, from), answerMark(text.slice(from, to)), text.slice(to, end)];
}

function pieceNode(text, start, source, mark) {
  const end = start + source.length;
  if (source.startsWith("```")) {
    const from = start + (source.match(/^```[\w+-]*\n/)?.[0].length ?? 3);
    const to = end - source.slice(from - start).match(/\n?(```)?$/)[0].length;
    return el("pre", {}, marked(text, from, to, mark));
  }
  if (source.startsWith("`")) return el("code", {}, marked(text, start + 1, end - 1, mark));
  if (source.length === 2) return el("span", {}, source === "\\$" ? "$" : source);
  const tree = FORMULAS.get(source);
  if (!tree) return el("code", { class: "tex", title: "Shown as written" }, marked(text, start, end, mark));
  const isBlock = /^(\$\$|\\\[|\\begin)/.test(source);
  const formula = mathml("math", { displaystyle: String(isBlock) }, mathNode(tree));
  const holdsAnswer = mark[0] < end && start < mark[1];
  return el("span", { class: isBlock ? "formula block" : "formula" }, holdsAnswer ? answerMark(formula) : formula);
}

function typeset(text, mark) {
  const nodes = [];
  let done = 0;
  for (const match of text.matchAll(new RegExp(PIECES, "g"))) {
    nodes.push(...marked(text, done, match.index, mark), pieceNode(text, match.index, match[0], mark));
    done = match.index + match[0].length;
  }
  return emphasised(trimmedAroundBlocks([...nodes, ...marked(text, done, text.length, mark)]));
}

function trimmedAroundBlocks(nodes) {
  const isBlock = (node) => node?.matches?.("pre, .block");
  return nodes.map((node, at) => {
    if (typeof node !== "string") return node;
    const rest = isBlock(nodes[at - 1]) ? node.trimStart() : node;
    return isBlock(nodes[at + 1]) ? rest.trimEnd() : rest;
  });
}

// Markdown's bold and headings, which may run across formulas but end with their line.
function emphasised(nodes) {
  const tokens = nodes.flatMap((node) => (typeof node === "string" ? node.split(/(\*\*|\n|^#{1,6} )/m) : [node]));
  const lines = [[]];
  for (const token of present(tokens)) {
    lines.at(-1).push(token);
    if (token === "\n" || token.matches?.("pre, .block")) lines.push([]);
  }
  const isHeading = (line) => typeof line[0] === "string" && /^#{1,6} $/.test(line[0]);
  return lines.map((line) => (isHeading(line) ? el("strong", {}, bolded(line.slice(1))) : bolded(line)));
}

function bolded(line) {
  const nodes = [];
  let opened = -1;
  line.forEach((token, at) => {
    if (token === "**" && opened >= 0) {
      nodes.push(el("strong", {}, nodes.splice(opened).slice(1)));
      opened = -1;
      return;
    }
    // Between two operands, as in 2**10, it is a power.
    const followsOperand = typeof line[at - 1] === "string" && /[\w)]$/.test(line[at - 1]);
    const precedesSpace = typeof line[at + 1] === "string" && /^\s/.test(line[at + 1]);
    if (token === "**" && !followsOperand && !precedesSpace) opened = nodes.length;
    nodes.push(token);
  });
  return nodes;
}

// An excerpt's pieces are text, a count of characters left out, or the text before, of and after the answer.
function excerptNodes(pieces, isTypeset) {
  return pieces.map((piece) => {
    if (typeof piece === "number") return el("span", { class: "gap" }, `${counted(piece, "character")} left out`);
    const [before, answer, after] = typeof piece === "string" ? [piece, "", ""] : piece;
    const text = before + answer + after;
    const mark = [before.length, before.length + answer.length];
    return isTypeset ? typeset(text, mark) : marked(text, 0, text.length, mark);
  });
}
