// A model's text, with its maths typeset, its code set apart and the extracted answer marked.

const answerMark = (content) => el("mark", { title: "The extracted answer" }, content);

// `text` from `start` to `end`, with any part of it that lies inside `mark` marked.
function marked(text, start, end, mark) {
  const [from, to] = [Math.max(start, mark[0]), Math.min(end, mark[1])];
  if (from >= to) return [text.slice(start, end)];
  return [text.slice(start, from), answerMark(text.slice(from, to)), text.slice(to, end)];
}

function pieceNode(text, start, source, mark, formulas) {
  const end = start + source.length;
  if (source.startsWith("```")) {
    const from = start + (source.match(/^```[\w+-]*\n/)?.[0].length ?? 3);
    const to = end - source.slice(from - start).match(/\n?(```)?$/)[0].length;
    return el("pre", {}, marked(text, from, to, mark));
  }
  if (source.startsWith("`")) return el("code", {}, marked(text, start + 1, end - 1, mark));
  if (source.length === 2) return el("span", {}, source === "\\$" ? "$" : source);
  const isBlock = /^(\$\$|\\\[|\\begin)/.test(source);
  const shown = formulas[source] && formula(formulas[source], isBlock);
  if (!shown) return el("code", { class: "tex", title: "Shown as written" }, marked(text, start, end, mark));
  const holdsAnswer = mark[0] < end && start < mark[1];
  const node = el("span", { class: isBlock ? "formula block" : "formula" }, holdsAnswer ? answerMark(shown) : shown);
  return Object.assign(node, { written: source });
}

// An answer that comes as a formula is typeset where it can be, and else shown as it was written.
function valueNode(text, formulas) {
  if (!text?.startsWith("\\(")) return text;
  return (formulas?.[text] && formula(formulas[text], false)) || text.slice(2, -2);
}

function typeset(text, mark, formulas) {
  const nodes = [];
  let done = 0;
  for (const match of text.matchAll(new RegExp(DATA.pieces, "g"))) {
    nodes.push(...marked(text, done, match.index, mark), pieceNode(text, match.index, match[0], mark, formulas));
    done = match.index + match[0].length;
  }
  return laidOut(texGroups([...nodes, ...marked(text, done, text.length, mark)]));
}

const laidOut = (nodes) => emphasised(trimmedAroundBlocks(nodes));

const TEX_TAGS = { emph: "em", textit: "em", textbf: "strong", underline: "u", texttt: "code", text: "span", textrm: "span" };
const TEX_BLOCKS = { itemize: "ul", enumerate: "ol", center: "div", quote: "blockquote" };
const TEX_SIGNS = { "\\ldots": "…", "\\dots": "…", "\\%": "%", "\\&": "&", "\\#": "#", "\\par": "\n", "\\noindent": "" };
const TEX_TOKEN = /(\\(?:begin|end)\{[a-z]{1,12}\}|\\item\b(?:\[[^\]\n]{0,20}\])?|\\[a-z]{1,12}\b\{?|\\[%&#]|[{}])/;
const MAX_TEX_DEPTH = 20;

// TeX outside formulas, such as \emph and itemize. A group that never closes stays as it was written.
function texGroups(nodes) {
  const open = [{ nodes: [] }];
  const add = (node) => {
    const { nodes } = open.at(-1);
    if (typeof node === "string" && typeof nodes.at(-1) === "string") nodes[nodes.length - 1] += node;
    else nodes.push(node);
  };
  for (const token of present(nodes.map((node) => (typeof node === "string" ? node.split(TEX_TOKEN) : node)))) {
    const group = typeof token === "string" && open.length < MAX_TEX_DEPTH && texGroup(token, open.length > 1);
    if (group) open.push(group);
    else if (token === open.at(-1).closer) texGroupNodes(open.pop()).forEach(add);
    else if (/^\\item(\[[^\]]*\])?$/.test(token)) add(new Text(token)); // stays apart until its list closes
    else add(Object.hasOwn(TEX_SIGNS, token) ? TEX_SIGNS[token] : token);
  }
  return open.flatMap(({ opener, nodes }) => (opener ? [opener, ...nodes] : nodes));
}

function texGroup(opener, isInside) {
  const block = opener.match(/^\\begin\{(\w+)\}$/)?.[1];
  if (Object.hasOwn(TEX_BLOCKS, block)) return { opener, closer: `\\end{${block}}`, tag: TEX_BLOCKS[block], nodes: [] };
  const command = opener.match(/^\\([a-z]+)\{$/)?.[1];
  if (Object.hasOwn(TEX_TAGS, command)) return { opener, closer: "}", tag: TEX_TAGS[command], nodes: [] };
  return isInside && (command || opener === "{") && { opener, closer: "}", nodes: [] };
}

function texGroupNodes({ opener, closer, tag, nodes }) {
  if (!tag) return [opener, ...nodes, closer];
  if (tag !== "ul" && tag !== "ol") return [el(tag, { class: closer !== "}" && "block" }, nodes)];
  const items = [[]];
  for (const node of nodes) {
    if (node instanceof Text) items.push([node.data.slice("\\item[".length, -1)]);
    else items.at(-1).push(node);
  }
  const [before, ...listed] = items.map((item) => laidOut(trimmedEnds(item.filter(Boolean))));
  return [el(tag, { class: "block" }, before, listed.map((item) => el("li", {}, item)))];
}

const trimmedEnds = (nodes) =>
  nodes.map((node, at) => {
    if (typeof node !== "string") return node;
    const rest = at === 0 ? node.trimStart() : node;
    return at === nodes.length - 1 ? rest.trimEnd() : rest;
  });

function trimmedAroundBlocks(nodes) {
  const isBlock = (node) => node?.matches?.("pre, .block");
  return nodes.map((node, at) => {
    if (typeof node !== "string") return node;
    const rest = isBlock(nodes[at - 1]) ? node.trimStart() : node;
    return isBlock(nodes[at + 1]) ? rest.trimEnd() : rest;
  });
}

// Markdown's tables, bold and headings, which may run across formulas but end with their line.
function emphasised(nodes) {
  const tokens = nodes.flatMap((node) => (typeof node === "string" ? node.split(/(\*\*|\n|^#{1,6} )/m) : [node]));
  const lines = [[]];
  for (const token of present(tokens)) {
    lines.at(-1).push(token);
    if (token === "\n" || token.matches?.("pre, .block")) lines.push([]);
  }
  const isHeading = (line) => typeof line[0] === "string" && /^#{1,6} $/.test(line[0]);
  const shown = [];
  for (let at = 0; at < lines.length; ) {
    const [line, rows] = [lines[at], tableRows(lines, at)];
    shown.push(rows ? markdownTable(rows) : isHeading(line) ? el("strong", {}, bolded(line.slice(1))) : bolded(line));
    at += rows?.length ?? 1;
  }
  return shown;
}

const hasPipe = (line) => line?.some((token) => typeof token === "string" && token.includes("|"));

// The cells of each line of the table that starts at this line, if one does. The second is its rule.
function tableRows(lines, at) {
  const isRule = (cell) => cell.length === 1 && /^:?-+:?$/.test(cell[0]);
  if (!hasPipe(lines[at]) || !hasPipe(lines[at + 1])) return null;
  const rows = [tableCells(lines[at]), tableCells(lines[at + 1])];
  if (rows[0].length !== rows[1].length || !rows[1].length || !rows[1].every(isRule)) return null;
  while (hasPipe(lines[at + rows.length])) rows.push(tableCells(lines[at + rows.length]));
  return rows;
}

// A pipe inside a formula or code is already in a node, so it parts nothing.
function tableCells(line) {
  const cells = [[]];
  for (const token of line.flatMap((one) => (typeof one === "string" ? one.split(/(?<!\\)(\|)/) : [one]))) {
    if (token === "|") cells.push([]);
    else cells.at(-1).push(typeof token === "string" ? token.replaceAll("\\|", "|") : token);
  }
  const trimmed = cells.map((cell) => present(trimmedEnds(present(cell.map((token) => (token === "\n" ? "" : token))))));
  return trimmed.filter((cell, at) => cell.length || (at > 0 && at < cells.length - 1));
}

function markdownTable([head, , ...rows]) {
  const line = (tag, cells) => el("tr", {}, cells.map((cell) => el(tag, {}, bolded(cell))));
  const grid = el("table", {}, el("thead", {}, line("th", head)), el("tbody", {}, rows.map((row) => line("td", row))));
  return el("div", { class: "scroll block" }, grid);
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
// Without `formulas` it is shown as written.
function excerptNodes(pieces, formulas) {
  return pieces.map((piece) => {
    if (typeof piece === "number") return el("span", { class: "gap" }, `${counted(piece, "character")} left out`);
    const [before, answer, after] = typeof piece === "string" ? [piece, "", ""] : piece;
    const text = before + answer + after;
    const mark = [before.length, before.length + answer.length];
    return formulas ? typeset(text, mark, formulas) : marked(text, 0, text.length, mark);
  });
}
