"use strict";
const MINUTE = 60 * 1000;
const body = document.body;
const byId = (id) => document.getElementById(id);

function span(milliseconds) {
  const minutes = Math.max(Math.floor(milliseconds / MINUTE), 0);
  const [count, unit] =
    minutes >= 2880 ? [minutes / 1440, "day"] : minutes >= 120 ? [minutes / 60, "hour"] : [minutes, "minute"];
  return `${Math.floor(count)} ${unit}${Math.floor(count) === 1 ? "" : "s"}`;
}

// The reader's clock is the only one that still runs when the cron job is dead.
function showAge() {
  const age = Date.now() - Date.parse(body.dataset.asOf);
  const stale = age > body.dataset.staleAfter * 1000;
  const lost = Date.now() > Date.parse(body.dataset.aliveUntil) + 10 * MINUTE;
  byId("age").textContent = age < MINUTE ? ", just now" : `, ${span(age)} old`;
  byId("stale").querySelector("span").textContent = span(age);
  byId("stale").hidden = !body.classList.toggle("stale", stale);
  byId("lost").hidden = !body.classList.toggle("lost", lost);
  const mark = document.querySelector("h1 .mark:not(.bad, .idle)");
  if (mark && (stale || lost)) mark.textContent = "?";
  for (const state of lost ? document.querySelectorAll(".state") : []) {
    if (state.textContent === "running") state.textContent = "lost";
  }
}

// A page that is left open follows the store, but never while somebody is using it.
const opened = Date.now();
let lastUse = 0;
for (const event of ["pointerdown", "keydown", "wheel"]) addEventListener(event, () => (lastUse = Date.now()));
async function follow() {
  const isIdle = () => !document.hidden && Date.now() - lastUse > MINUTE;
  if (isIdle() && (await hasChanged()) && isIdle()) location.reload();
}

async function hasChanged() {
  // A page in a folder may not read itself.
  if (location.protocol === "file:") return Date.now() - opened > MINUTE;
  const answer = await fetch(location.href, { cache: "no-cache" }).catch(() => null);
  return answer?.ok && !(await answer.text()).includes(`data-stamp="${body.dataset.stamp}"`);
}

async function copy(button) {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  // Plain HTTP has no navigator.clipboard.
  const done = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false);
  button.textContent = done || document.execCommand("copy") ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

function scrollToCauses(within) {
  for (const cause of within.querySelectorAll(".excerpt mark")) {
    cause.parentElement.scrollTop = cause.offsetTop - parseFloat(getComputedStyle(cause).lineHeight) - 2;
  }
}

function openTarget() {
  const target = byId(location.hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
}

function startPicker(form, data) {
  const field = form.elements;
  const axes = ["python", "platform", "accelerator"];
  // Commands have it between double quotes, where a shell would act on these characters.
  const root = new URL(body.dataset.root, location.href).href.replaceAll("$", "%24").replaceAll("!", "%21");

  // What the reader has chosen, also where the present package has no such value.
  const chosen = {};

  function fill(select, values, value) {
    select.replaceChildren(...values.map((each) => new Option(each, each, false, each === value)));
  }

  function show() {
    const packages = Object.keys(data.recipes);
    fill(field.package, packages, packages.includes(chosen.package) ? chosen.package : data.first);
    field.installer.value = chosen.installer ?? "pip";
    const recipe = data.recipes[field.package.value];
    axes.forEach((axis, at) => {
      // A machine keeps its Python and platform, but can run a wheel without its accelerator.
      const stays = chosen[axis] && (axis !== "accelerator" || recipe[axis].includes(chosen[axis]));
      const value = stays ? chosen[axis] : recipe.first.split(" ")[at];
      fill(field[axis], [...new Set([...recipe[axis], value])], value);
    });
    const target = axes.map((axis) => field[axis].value).join(" ");
    const wheel = recipe.wheels[target];
    const text = (name) => (wheel?.[name] ?? []).map((number) => data.texts[number]).join(" ");
    const command = text(field.installer.value);
    form.querySelector(".command").hidden = !command;
    form.querySelector(".command code").textContent = command.replaceAll("{root}", root);
    byId("gpu").textContent = text("gpu");
    if (wheel) {
      say(text("note"), ...text("job").split("/"));
    } else {
      const why = recipe.skipped[target];
      say(`This combination is not built: ${why ?? "it is not in the recipe's matrix"}.`, field.package.value, why ? "left-out" : "");
    }
  }

  function say(note, recipe, anchor) {
    const href = `${form.dataset.folder}recipes/${encodeURIComponent(recipe)}.html#${anchor}`;
    const link = Object.assign(document.createElement("a"), { href, textContent: "Details" });
    form.querySelector("[role=status]").replaceChildren(...(note ? [`${note} `, link] : []));
  }

  // The choices lie in this page's entry of the history, so they outlast Back and a reload.
  function restore() {
    Object.assign(chosen, history.state);
    show();
  }

  form.addEventListener("change", ({ target }) => {
    history.replaceState(Object.assign(chosen, { [target.name]: target.value }), "");
    show();
  });
  addEventListener("pageshow", restore);
  restore();
}

if (body.dataset.asOf) {
  showAge();
  setInterval(showAge, MINUTE / 4);
}
setInterval(follow, MINUTE / 4);
document.addEventListener("visibilitychange", follow);
scrollToCauses(document);
addEventListener("toggle", (event) => scrollToCauses(event.target), true);
openTarget();
addEventListener("hashchange", openTarget);
addEventListener("click", (event) => {
  if (event.target.closest(".command")) event.preventDefault(); // or its group would fold
  if (event.target.matches(".command button")) copy(event.target);
});
if (byId("picker")) startPicker(byId("picker"), JSON.parse(byId("wheels").textContent));
