"use strict";

const FIRST_SHOWN = 10;

function setUp(listing) {
  const items = [...listing.querySelectorAll(".items > details")];
  const filters = listing.querySelector(".filters");
  const menus = [...filters.querySelectorAll("select")];
  const search = filters.querySelector("input");
  const more = listing.querySelector(".more button");
  const texts = new Map();
  let limit = FIRST_SHOWN;

  function matches(item) {
    if (menus.some((menu) => menu.value && menu.value !== item.dataset[menu.name])) return false;
    if (!search.value) return true;
    if (!texts.has(item)) texts.set(item, item.textContent.toLowerCase());
    return texts.get(item).includes(search.value.toLowerCase());
  }

  function show() {
    const matching = items.filter(matches);
    const shown = new Set(matching.slice(0, limit));
    for (const item of items) item.hidden = !shown.has(item);
    more.hidden = shown.size === matching.length;
    listing.querySelector("output").textContent = `Showing ${shown.size} of ${matching.length}.`;
  }

  for (const menu of menus) {
    const values = [...new Set(items.map((item) => item.dataset[menu.name] || ""))];
    values.sort((one, other) => one.localeCompare(other, "en", { numeric: true }));
    for (const value of values.filter(Boolean)) menu.add(new Option(value, value));
    menu.parentElement.hidden = values.length < 2;
  }
  filters.addEventListener("input", () => {
    limit = FIRST_SHOWN;
    show();
  });
  more.addEventListener("click", () => {
    limit *= 4;
    show();
  });
  filters.hidden = listing.querySelector(".more").hidden = items.length < 2;
  show();
}

// A link wins over the filters.
function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  const item = target?.closest("details");
  if (!item) return;
  item.hidden = false;
  item.open = true;
  target.scrollIntoView();
}

document.querySelectorAll(".listing").forEach(setUp);
addEventListener("hashchange", () => reveal(location.hash));
addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link?.hash) return;
  // The back button should lead to the item that held the link, however that was reached.
  const from = link.closest("details");
  if (from) history.replaceState(null, "", `#${from.id}`);
  reveal(link.hash);
});
reveal(location.hash);
