// A page that stands in for one that cannot be shown.

document.getElementById("nav").append(themeButton());
document.getElementById("renew")?.addEventListener("submit", (event) => {
  event.preventDefault();
  // Only the token is taken from what was pasted, so this leads nowhere but to this viewer.
  const token = event.target.elements[0].value.match(/[\w-]{24}/)?.[0] ?? "-";
  location.assign(`/${token}/${location.pathname.split("/").slice(2).join("/")}${location.search}${location.hash}`);
});
