// Keeps the preview true to the form, so that what is stored is what was shown.
//
// Every choice lives in one named field, which holds columns by name and so outlasts a new file. The table of columns
// only edits those fields. The preview and the upload both send the whole form, and the upload waits for the preview.
// The server checks that the upload has the bytes and the choices of the preview that is shown.
import { goToError, sendInBackground, showError, whileBusy } from "./page.js";

const form = document.getElementById("upload");
const EXCLUDES = { ignore: "keep", keep: "ignore", target: "ignore" };
let latest = 0;
let shownError;
let previewed = { choices: null, isAccepted: null };

const control = (name) => form.querySelector(`.field [name="${name}"], .drop [name="${name}"]`);
const reading = () => document.getElementById("reading");
const hasError = () => !!form.querySelector("[data-refused]");
const describe = (file) => [file.name, file.size, file.lastModified];
const valueOf = (field) => (field.files ? [...field.files].map(describe) : field.value);
const choicesNow = () => JSON.stringify([...form.querySelectorAll("[data-previewed]")].map(valueOf));

async function showPreview() {
  const mine = ++latest;
  const isWanted = () => mine === latest;
  reading().ariaBusy = "true";
  const isAccepted = await sendInBackground(form, "/upload/preview", { isWanted });
  if (!isWanted()) return false;
  if (reading().ariaBusy) reading().replaceChildren(); // No preview came, so what is there is of other choices.
  reading().ariaBusy = null;
  for (const box of form.querySelectorAll("[data-edits]")) box.checked = box.defaultChecked;
  // An error that is still the same must not pull the person away from the options that may cure it.
  const error = form.querySelector("[data-refused]")?.textContent;
  if (error !== shownError) showError(form);
  shownError = error;
  return isAccepted;
}

function preview({ again = false } = {}) {
  const choices = choicesNow();
  if (control("file").files.length && (again || choices !== previewed.choices)) {
    previewed = { choices, isAccepted: showPreview() };
  }
  return previewed.isAccepted;
}

function setListed(box, isListed) {
  const field = control(box.dataset.edits);
  const spellings = [box.value, ...JSON.parse(box.dataset.typed)];
  const parts = (field.value.match(/\s*"[^"]*"|[^,]+/g) ?? []).map((part) => part.trim());
  const others = spellings.includes(field.value.trim()) ? [] : parts.filter((part) => part && !spellings.includes(part));
  field.value = [...(box.type === "radio" ? [] : others), ...(isListed ? [box.value] : [])].join(", ");
  box.checked = isListed;
}

function changed({ target }) {
  if (target.dataset.edits) {
    setListed(target, target.checked);
    const excluded = target.closest("tr").querySelector(`[data-edits="${EXCLUDES[target.dataset.edits]}"]:checked`);
    if (target.checked && excluded) setListed(excluded, false);
  }
  if (target.name === "file") {
    ++latest;
    shownError = undefined;
    reading().replaceChildren();
    reading().ariaBusy = null;
  }
  remember();
  preview({ again: target.type === "file" || hasError() });
}

// The buttons under what the preview found only fill in fields, too.
function pressed({ target }) {
  if (!target.dataset.sets) return;
  for (const [name, value] of Object.entries(JSON.parse(target.dataset.sets))) control(name).value = value;
  changed({ target });
}

async function upload() {
  // After an error the preview is asked for again, since its cause may have passed.
  let shown = preview({ again: hasError() });
  let isAccepted = await shown;
  while (shown !== preview()) isAccepted = await (shown = preview());
  if (!(isAccepted && (await sendInBackground(form, "/upload")))) goToError(form);
}

// Browsers differ in what they restore on Back, so the choices are kept with the history's entry.
const remembered = () => [...form.querySelectorAll(".field [name]:not([type=file])")];
const remember = () => history.replaceState(Object.fromEntries(remembered().map((f) => [f.name, f.value])), "");

if (form) {
  const drop = () => form.querySelector(".drop");
  form.addEventListener("change", changed);
  form.addEventListener("click", pressed);
  form.addEventListener("cancel", changed); // Chromium says this when the same file is chosen again, even if edited.
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (event.submitter.matches("[formaction]")) preview({ again: true });
    else whileBusy(event.submitter, upload);
  });
  addEventListener("pagehide", remember);
  addEventListener("pageshow", () => {
    for (const field of remembered()) field.value = history.state?.[field.name] ?? field.value;
    setTimeout(preview); // By then the browser has put the file back, if it will.
  });
  document.addEventListener("dragover", (event) => {
    event.preventDefault();
    drop().classList.add("over");
  });
  document.addEventListener("dragleave", () => drop().classList.remove("over"));
  document.addEventListener("drop", (event) => {
    drop().classList.remove("over");
    if (event.target.matches("[type=file]") || !event.dataTransfer.files.length) return;
    event.preventDefault();
    control("file").files = event.dataTransfer.files;
    changed({ target: control("file") });
  });
}
