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
  const mark = document.querySelector("h1 .mark.good, h1 .mark.busy");
  if (mark && (stale || lost)) mark.textContent = "?";
  for (const state of lost ? document.querySelectorAll(".state") : []) {
    if (state.textContent === "running") state.textContent = "lost";
  }
}

// A page that is left open follows the store, but never while somebody is using it.
let lastUse = Date.now();
for (const event of ["pointerdown", "keydown", "scroll"]) addEventListener(event, () => (lastUse = Date.now()));
function reloadIfIdle() {
  const wait = body.dataset.aliveUntil ? MINUTE : 15 * MINUTE;
  if (!document.hidden && navigator.onLine && Date.now() - lastUse > wait) location.reload();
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

function quoted(word) {
  if (/^[\w@+=:,./-]+$/.test(word)) return word;
  return /["$`\\!]/.test(word) ? `'${word.replaceAll("'", `'"'"'`)}'` : `"${word}"`;
}

function startPicker(form, data) {
  const field = form.elements;
  const axes = ["python", "platform", "accelerator"];
  const root = data.root || new URL(body.dataset.root, location.href).href;

  function fill(select, values, fallback) {
    const chosen = values.includes(select.value) ? select.value : fallback;
    select.replaceChildren(...values.map((value) => new Option(value, value, false, value === chosen)));
  }

  function commandFor({ project, version, folder, indexes }) {
    const urls = [`${root}whl/${data.channel}/${folder}/`, ...indexes];
    const [pip, flag] = field.installer.value === "uv" ? ["uv pip", "--index"] : ["pip", "--extra-index-url"];
    return [`${pip} install --pre`, ...urls.map((url) => `${flag} ${quoted(url)}`), quoted(`${project}==${version}`)].join(" ");
  }

  function show() {
    const recipe = data.recipes[field.package.value];
    axes.forEach((axis, at) => fill(field[axis], recipe[axis], recipe.first.split(" ")[at]));
    const [python, platform, variant] = axes.map((axis) => field[axis].value);
    const wheel = recipe.wheels[`${python} ${platform} ${variant}`];
    form.querySelector(".command").hidden = !wheel?.version;
    form.querySelector(".command code").textContent = wheel?.version ? commandFor(wheel) : "";
    if (wheel) {
      const [name, target] = wheel.job.split("/");
      say(wheel.note, name, target);
    } else {
      const why = recipe.skipped[`${recipe.tags[python]}-${platform}-${variant}`];
      say(`This combination is not built: ${why ?? "it is not in the recipe's matrix"}.`, field.package.value, why ? "left-out" : "");
    }
    history.replaceState(Object.fromEntries(new FormData(form)), "");
  }

  function say(note, recipe, anchor) {
    const href = `${form.dataset.folder}recipes/${encodeURIComponent(recipe)}.html#${anchor}`;
    const link = Object.assign(document.createElement("a"), { href, textContent: "Details" });
    form.querySelector("[role=status]").replaceChildren(...(note ? [`${note} `, link] : []));
  }

  // The choices lie in this page's entry of the history, so they outlast Back and a reload.
  function restore() {
    const chosen = history.state ?? {};
    const packages = Object.keys(data.recipes);
    fill(field.package, packages, packages.includes(chosen.package) ? chosen.package : packages[0]);
    for (const axis of axes) {
      if (chosen[axis]) field[axis].replaceChildren(new Option(chosen[axis], chosen[axis], false, true));
    }
    field.installer.value = chosen.installer ?? "pip";
    show();
  }

  form.addEventListener("change", show);
  addEventListener("pageshow", restore);
  restore();
}

showAge();
setInterval(showAge, MINUTE / 4);
setInterval(reloadIfIdle, MINUTE / 4);
scrollToCauses(document);
addEventListener("toggle", (event) => scrollToCauses(event.target), true);
openTarget();
addEventListener("hashchange", openTarget);
addEventListener("click", (event) => {
  if (event.target.closest(".command")) event.preventDefault(); // or its group would fold
  if (event.target.matches(".command button")) copy(event.target);
});
if (byId("picker")) startPicker(byId("picker"), JSON.parse(byId("wheels").textContent));
