// What is being looked at lives in the address, so a reload, Back and a copied link all lead to it.
//
//   #run=A&problem=P&sample=3                            one sample; A is a run's id, and P the page's id of a problem
//   #run=A&problem=P&sample=3&beside=B&beside_sample=0   that sample beside one of run B, of any night on the page
//   #only_run=A&only_problem=P&beside=B                  the same, with A's samples of P listed
//   #only_run=A&only_problem=P&beside=earlier            beside the latest earlier night of that name that got P right
//
// A sample that is not named is chosen for contrast: a failing one of A, and a right one of B.
// The night and the dataset follow from A, unless `night` and `dataset` name them. `order`, `problems` and
// `page` are the heat map's.

const FILTERS = ["only_run", "only_problem", "outcome", "check", "cause", "doubtful", "find"];
const blank = (names) => Object.fromEntries(names.map((name) => [name, ""]));
const NO_TRANSCRIPT = blank(["run", "problem", "sample"]);
const NO_BESIDE = blank(["beside", "beside_sample"]);
const NO_SELECTION = { ...blank(FILTERS), ...NO_TRANSCRIPT, ...NO_BESIDE };
// The state of a history entry that this page has shown. A link that was just followed or pasted has none.
const VISITED = "visited";

const fields = (hash) => Object.fromEntries(new URLSearchParams(hash.slice(1)));
function address() {
  const state = { ...blank(["night", "dataset", "raw", "order", "problems", "page"]), ...NO_SELECTION, ...fields(location.hash) };
  return { ...state, find: state.find.trim() };
}
const query = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value !== ""));

// `replace` is for small steps, such as an arrow key, that Back should not have to retrace.
function go(changes, { replace = false } = {}) {
  const hash = `#${query({ ...address(), ...changes })}`;
  if (hash !== (location.hash || "#")) history[replace ? "replaceState" : "pushState"](VISITED, "", hash);
  return render();
}
