const byId = (id) => document.getElementById(id);

for (const section of document.querySelectorAll("section")) {
  const link = document.createElement("a");
  link.href = `#${section.id}`;
  link.textContent = section.querySelector("h2").textContent;
  byId("contents").append(link);
}

byId("find")?.addEventListener("input", ({ target }) => {
  const query = target.value.trim().toLowerCase();
  for (const part of document.querySelectorAll("[data-class]")) {
    part.hidden = !part.dataset.class.toLowerCase().includes(query);
  }
});

byId("copy")?.addEventListener("click", async ({ target }) => {
  // Where the browser keeps its clipboard closed, the selection is left for the user to copy.
  getSelection().selectAllChildren(byId("command"));
  try {
    await navigator.clipboard.writeText(byId("command").textContent);
    target.textContent = "Copied";
  } catch {
    target.textContent = "Selected";
  }
});
