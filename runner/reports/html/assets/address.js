// What is being looked at lives in the address, so a reload, Back and a copied link all lead to it.

const FILTERS = ["only_run", "only_problem", "outcome", "check", "cause", "doubtful", "find"];
const blank = (names) => Object.fromEntries(names.map((name) => [name, ""]));
const NO_TRANSCRIPT = blank(["run", "problem", "sample"]);
const NO_SELECTION = { ...blank(FILTERS), ...NO_TRANSCRIPT };

const fields = (hash) => Object.fromEntries(new URLSearchParams(hash.slice(1)));
const address = () => ({ night: "", dataset: "", raw: "", ...NO_SELECTION, ...fields(location.hash) });
const query = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value !== ""));

// `replace` is for small steps, such as an arrow key, that Back should not have to retrace.
function go(changes, { replace = false } = {}) {
  const hash = `#${query({ ...address(), ...changes })}`;
  if (hash !== (location.hash || "#")) history[replace ? "replaceState" : "pushState"](null, "", hash);
  return render();
}
