// The viewer's list of stored runs.

function startIndex() {
  document.getElementById("nav").append(themeButton());
  const [find, together] = ["find", "together"].map((id) => document.getElementById(id));
  if (!find) return;
  const [count, rows] = [document.getElementById("count"), [...document.querySelectorAll(".stored tbody")]];
  const all = count.textContent;
  const narrow = () => {
    for (const row of rows) row.hidden = !row.textContent.toLowerCase().includes(find.value.toLowerCase());
    fill(count, find.value ? `${rows.filter((row) => !row.hidden).length} of ${rows.length} match` : all);
  };
  find.addEventListener("input", narrow);
  find.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    rows.find((row) => !row.hidden)?.querySelector("a").click();
  });
  const enable = () => (together.disabled = !document.querySelector(".stored :checked"));
  together.form.addEventListener("change", enable);
  // The list reloads when its runs change, which must not lose what was typed or ticked.
  const boxes = [...document.querySelectorAll(".stored input")];
  const kept = () => ({ find: find.value, ticked: boxes.filter((box) => box.checked).map((box) => box.value) });
  together.form.addEventListener("input", () => history.replaceState(kept(), ""));
  // A page reads its runs' journals whole, which for large ones takes seconds.
  addEventListener("beforeunload", () => fill(count, "Reading the journals…"));
  addEventListener("pageshow", () => {
    find.value = history.state?.find ?? "";
    for (const box of boxes) box.checked = history.state?.ticked.includes(box.value);
    enable();
    narrow();
  });
}

startIndex();
