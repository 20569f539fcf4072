// A formula's MathML is read as plain XML and built again node by node, from listed parts only.

const MATH_TAGS = new Set(
  `mi mn mo mtext mspace mrow mstyle mfrac msqrt mroot menclose mphantom msub msup msubsup munder mover munderover
   mmultiscripts mprescripts mtable mtr mtd`.split(/\s+/),
);
const MATH_WORDS = new Set("accent accentunder displaystyle form largeop mathvariant movablelimits notation scriptlevel stretchy symmetric".split(" "));
const MATH_LENGTHS = new Set("linethickness lspace maxsize minsize rspace width".split(" "));
const MATH_STYLES = ["text-align", "justify-items", "border-top", "border-right", "padding-left", "padding-right", "padding-top", "padding-bottom"];
const MAX_MATH_DEPTH = 60;
const XML_POLICY = window.trustedTypes?.createPolicy("formula", { createHTML: (text) => text }) ?? { createHTML: (text) => text };

function mathNode(source, depth = 0) {
  if (source.nodeType === Node.TEXT_NODE) return source.data;
  if (depth > MAX_MATH_DEPTH) return "…";
  const tag = depth === 0 ? "math" : MATH_TAGS.has(source.localName) ? source.localName : "mrow";
  const node = document.createElementNS("http://www.w3.org/1998/Math/MathML", tag);
  for (const { name, value } of source.attributes) {
    const isSmall = /^[0-4](\.\d+)?(em|ex|pt|px)?$/.test(value);
    if (MATH_WORDS.has(name) || (MATH_LENGTHS.has(name) && isSmall)) node.setAttribute(name, value);
  }
  for (const rule of (source.getAttribute("css") ?? "").split(";")) {
    const [name, value] = rule.split(":");
    if (MATH_STYLES.includes(name) && !/\d\d\d*(em|p)/.test(value.replace(/\.\d+/g, ""))) node.style.setProperty(name, value);
  }
  return build(node, {}, [...source.childNodes].map((child) => mathNode(child, depth + 1)));
}

// Null where XML cannot hold it, as with a control character.
function formula(mathml, isBlock) {
  const root = new DOMParser().parseFromString(XML_POLICY.createHTML(mathml), "application/xml").documentElement;
  return root.matches("parsererror, :has(parsererror)") ? null : build(mathNode(root), { displaystyle: String(isBlock) }, []);
}
