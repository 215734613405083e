"use strict";

const FIRST_SHOWN = 10;
const MIN_SHORT_ID = 4;
const message = document.getElementById("message");

// Lists. Their filters are in the address, so that a reload or a copied link keeps them.

function setUp(listing) {
  const items = [...listing.querySelectorAll(".items > details")];
  const filters = listing.querySelector(".filters");
  const menus = [...filters.querySelectorAll("select")];
  const search = filters.querySelector("input");
  const more = listing.querySelector(".more button");
  const keyOf = (field) => `${listing.closest("section").id}.${field.name}`;
  const texts = new Map();
  let limit = FIRST_SHOWN;

  function matches(item) {
    if (menus.some((menu) => menu.value && menu.value !== item.dataset[menu.name])) return false;
    if (!search.value) return true;
    if (!texts.has(item)) texts.set(item, item.textContent.toLowerCase());
    return search.value.toLowerCase().split(/\s+/).every((word) => texts.get(item).includes(word));
  }

  function show() {
    const matching = items.filter(matches);
    const shown = new Set(matching.slice(0, limit));
    for (const item of items) item.hidden = !shown.has(item);
    more.hidden = shown.size === matching.length;
    listing.querySelector("output").textContent = `Showing ${shown.size} of ${matching.length}.`;
    return matching;
  }

  function followAddress() {
    const given = new URLSearchParams(location.search);
    const differing = [...menus, search].filter((field) => field.value !== (given.get(keyOf(field)) ?? ""));
    for (const field of differing) field.value = given.get(keyOf(field)) ?? "";
    if (differing.length) show();
  }

  for (const menu of menus) {
    const values = [...new Set(items.map((item) => item.dataset[menu.name] || ""))];
    values.sort((one, other) => one.localeCompare(other, "en", { numeric: true }));
    for (const value of values.filter(Boolean)) menu.add(new Option(value, value));
    menu.parentElement.hidden = values.length < 2;
  }
  filters.addEventListener("input", ({ target }) => {
    const address = new URL(location);
    if (target.value) address.searchParams.set(keyOf(target), target.value);
    else address.searchParams.delete(keyOf(target));
    address.hash = listing.closest("section").id;
    history.replaceState(null, "", address);
    limit = FIRST_SHOWN;
    show();
  });
  more.addEventListener("click", () => {
    const first = limit;
    limit *= 4;
    show()[first].querySelector("summary").focus();
  });
  filters.hidden = listing.querySelector(".more").hidden = items.length < 2;
  addEventListener("popstate", followAddress);
  show();
  followAddress();
}

// Two episodes side by side, copied from the list of episodes when a task is first opened.

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function copyOf(step) {
  const copy = step.cloneNode(true);
  copy.removeAttribute("id");
  return copy;
}

function fillPair(flip) {
  if (!flip.dataset.partsAt || flip.querySelector(".steps, .same")) return;
  const parting = Number(flip.dataset.partsAt);
  const sides = [...flip.querySelectorAll(".heads a")].map((link) => {
    const steps = document.getElementById(link.hash.slice(1)).querySelectorAll(".steps > li[value]");
    return new Map([...steps].map((step) => [step.value, step]));
  });
  const numbers = [...new Set(sides.flatMap((side) => [...side.keys()]))].sort((one, other) => one - other);
  const body = flip.querySelector(":scope > div");
  if (parting) {
    const shared = element("ol", "steps", ...[...sides[0].values()].filter((step) => step.value < parting).map(copyOf));
    const title = element("summary", "", `${parting} step${parting > 1 ? "s" : ""} in common`);
    body.append(element("details", "shared", title, shared));
  }
  const later = numbers.filter((number) => number >= parting);
  if (!later.length) body.append(element("p", "same note", "Their steps are the same. Only the verdicts differ."));
  for (const [at, number] of later.entries()) {
    if (at && number > later[at - 1] + 1) body.append(element("p", "note", `${number - later[at - 1] - 1} steps left out`));
    const cells = sides.map((side) => element("ol", "steps", ...(side.has(number) ? [copyOf(side.get(number))] : [])));
    body.append(element("div", number === parting ? "pair parting" : "pair", ...cells));
  }
}

// Addresses. A link wins over the filters.

function find(hash) {
  const [id, step] = hash.slice(1).split("/");
  const isShort = id.length - id.indexOf("-") > MIN_SHORT_ID && id.includes("-");
  const exact = document.getElementById(id);
  const found = exact ? [exact] : [...document.querySelectorAll("details[id]")].filter((each) => isShort && each.id.startsWith(id));
  if (found.length > 1) return { problem: `${found.length} addresses start with ${id}. Give more of the id.` };
  if (!found.length) return { problem: `This page holds no ${id}. It may be in the store: try envrig sql.` };
  if (step === undefined) return { target: found[0] };
  const target = [...found[0].querySelectorAll(".steps > li[value]")].find((each) => String(each.value) === step);
  return target ? { target } : { target: found[0], problem: `This page holds no step ${step} of that episode.` };
}

function uncover(target) {
  for (let item = target.closest("details"); item; item = item.parentElement.closest("details")) {
    item.hidden = false;
    if (item !== target.closest("summary")?.parentElement) item.open = true;
    fillPair(item);
  }
}

function mark(target) {
  for (const each of document.querySelectorAll(".current")) each.classList.remove("current");
  for (const each of [target, target?.closest("details")]) each?.classList.add("current");
}

function reveal() {
  const { target, problem } = location.hash.length > 1 ? find(location.hash) : {};
  message.hidden = !problem;
  message.textContent = problem ?? "";
  mark(target);
  if (!target) return;
  uncover(target);
  target.scrollIntoView();
  const focused = target.querySelector(":scope > summary") ?? Object.assign(target, { tabIndex: -1 });
  focused.focus({ preventScroll: true });
}

// Back leads to the link that was followed, where it stood on the screen, and gives it the focus.
const links = [...document.querySelectorAll("a")];

function restore() {
  reveal();
  const link = links[history.state?.link];
  if (!link) return;
  uncover(link);
  if (link.closest("nav")) scrollTo(0, history.state.scroll);
  else scrollBy(0, link.getBoundingClientRect().top - history.state.top);
  link.focus({ preventScroll: true });
}

function follow(link) {
  const from = link.closest("details[id]");
  const place = { link: links.indexOf(link), top: link.getBoundingClientRect().top, scroll: scrollY };
  history.replaceState(place, "", from ? `#${from.id}` : location.href);
  history.pushState(null, "", link.href.baseVal ?? link.hash); // the map's discs are links of SVG
  reveal();
}

function toggle(item) {
  fillPair(item);
  const opened = item.open ? item.parentElement.closest("details[id][open], section") : item; // it is about to change
  mark(opened);
  history.replaceState(null, "", `#${opened.id}`);
}

history.scrollRestoration = "manual";
document.querySelectorAll(".listing").forEach(setUp);
addEventListener("popstate", restore);
addEventListener("click", (event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  const link = event.target.closest("a");
  const item = event.target.closest("summary")?.parentElement;
  if (link) {
    event.preventDefault();
    follow(link);
  } else if (item?.id) toggle(item);
});
restore();
