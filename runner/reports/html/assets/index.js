// The viewer's list of stored runs.

function startIndex() {
  document.getElementById("nav").append(themeButton());
  const [find, together] = ["find", "together"].map((id) => document.getElementById(id));
  if (!find) return;
  find.addEventListener("input", () => {
    for (const row of document.querySelectorAll(".stored tbody")) row.hidden = !row.textContent.toLowerCase().includes(find.value.toLowerCase());
  });
  const enable = () => (together.disabled = !document.querySelector(".stored :checked"));
  together.form.addEventListener("change", enable);
  // A page reads its runs' journals whole, which for large ones takes seconds.
  const count = document.getElementById("count");
  const said = count.textContent;
  addEventListener("beforeunload", () => fill(count, "Reading the journals…"));
  addEventListener("pageshow", () => {
    enable();
    fill(count, said);
  });
}

startIndex();
