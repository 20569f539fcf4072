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
  addEventListener("pageshow", enable);
}

startIndex();
