// Every page works without this. It copies text, opens folded parts, follows work in progress, and sends forms that
// hold files in the background.

const IN_BACKGROUND = { Accept: "text/html", "X-In-Background": "1" };
const SET_IN_THE_BROWSER = ["open", "aria-disabled"];
const main = document.querySelector("main");
let isLeaving = false; // A reload would overtake a form that is just now deleting what this page shows.

async function fetchPage(address, options = {}) {
  const response = await fetch(address, { headers: IN_BACKGROUND, ...options });
  return { response, page: new DOMParser().parseFromString(await response.text(), "text/html") };
}

const kindOf = (node) => [node.nodeName, node.getAttribute?.("id"), node.getAttribute?.("name")].join();

// Makes `shown` like `fresh` in place. Unlike replacing it, this keeps the focus, what is typed, chosen files and
// what is unfolded.
function patch(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (!SET_IN_THE_BROWSER.includes(name) && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  if (shown.matches("textarea, select")) return;
  const waiting = [...shown.childNodes];
  for (const child of [...fresh.childNodes]) {
    const candidates = child.nodeType === Node.ELEMENT_NODE ? waiting : waiting.slice(0, 1);
    const at = candidates.findIndex((old) => kindOf(old) === kindOf(child) && isSameRole(old, child));
    if (at < 0) {
      shown.insertBefore(child, waiting[0] ?? null);
      continue;
    }
    for (const gone of waiting.splice(0, at)) gone.remove();
    patch(waiting.shift(), child);
  }
  for (const gone of waiting) gone.remove();
}

// A message that comes or goes must not be taken for the paragraph or field after it.
const isSameRole = (old, fresh) => old.getAttribute?.("role") === fresh.getAttribute?.("role");

function reveal(element) {
  for (let fold = element?.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
}

function revealTarget() {
  const target = document.getElementById(location.hash.slice(1));
  if (!target?.closest("details")) return;
  reveal(target);
  target.scrollIntoView();
}

// Brings the message itself into sight: its field may be tall, or far from it.
export function showError(within) {
  const message = within.querySelector("[data-refused]");
  reveal(message);
  message?.scrollIntoView({ block: "center" });
}

export function goToError(within = document) {
  showError(within);
  within.querySelector("[aria-invalid], [data-refused][tabindex]")?.focus({ preventScroll: true });
}

function offerRemoval() {
  for (const button of document.querySelectorAll("[data-remove-file]")) {
    button.hidden = !button.previousElementSibling.files.length;
  }
}

function removeFile(input) {
  input.value = "";
  input.focus();
  input.dispatchEvent(new Event("change", { bubbles: true }));
}

function say(form, ...content) {
  for (const old of form.querySelectorAll(":scope > .alert")) old.remove();
  const line = Object.assign(document.createElement("p"), { className: "alert whole", role: "alert", tabIndex: -1 });
  line.toggleAttribute("data-refused");
  line.append(...content);
  form.prepend(line);
}

// Sends a form, and shows the answer in it. Returns whether the answer had no error.
export async function sendInBackground(form, action, { submitter, isWanted = () => true } = {}) {
  try {
    const { response, page } = await fetchPage(action, { method: "POST", body: new FormData(form, submitter) });
    if (!isWanted()) return false;
    if (response.redirected) {
      const isHere = response.url === location.href.split("#")[0];
      isHere ? location.reload() : location.assign(response.url);
      return true;
    }
    const fresh = page.getElementById(form.getAttribute("id"));
    if (fresh) patch(form, fresh);
    else if (response.ok) patch(main, page.querySelector("main"));
    const isExplained = response.ok || (fresh && form.querySelector("[data-refused]"));
    if (!isExplained) say(form, ...page.querySelector(".alert").childNodes);
  } catch {
    if (isWanted()) say(form, "The file could not be sent. If it has changed, choose it again. Or check the connection.");
  }
  offerRemoval();
  return !form.querySelector("[data-refused]");
}

export async function whileBusy(button, work) {
  if (button.ariaDisabled) return; // A disabled button would lose the focus.
  button.ariaDisabled = "true";
  await work();
  button.ariaDisabled = null;
}

document.addEventListener("submit", (event) => {
  const { target: form, submitter } = event;
  isLeaving = !form.matches("[data-background]");
  if (event.defaultPrevented || isLeaving) return;
  event.preventDefault();
  whileBusy(submitter, async () => {
    if (!(await sendInBackground(form, form.getAttribute("action"), { submitter }))) goToError(form);
  });
});

// A form that takes either a file or typed rows uses what was given last.
document.addEventListener("input", ({ target }) => {
  const { latest, file, rows } = target.form?.elements ?? {};
  if (!latest || ![file, rows].includes(target)) return;
  latest.value = target.name;
  if (target === rows) file.value = "";
  offerRemoval();
});

document.addEventListener("change", offerRemoval);
document.addEventListener("click", async (event) => {
  const { target } = event;
  if (target.matches("[data-remove-file]")) removeFile(target.previousElementSibling);
  if (target.matches("[data-go-to-error]")) {
    event.preventDefault();
    return goToError();
  }
  if (target.matches("a[href^='#']")) reveal(document.getElementById(target.hash.slice(1)));
  if (!target.matches("[data-copy]")) return;
  await navigator.clipboard.writeText(target.previousElementSibling.textContent);
  target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy"), 1500);
});

// A link keeps its code after #, which reaches no server and no log. The tab remembers it while the person signs in.
function fillFromLink() {
  const part = document.querySelector("[data-from-link]");
  if (!part) return;
  if (location.hash.includes("code=")) {
    sessionStorage.setItem(location.pathname, location.hash.slice(1));
    history.replaceState(null, "", location.pathname);
  }
  for (const [name, value] of new URLSearchParams(sessionStorage.getItem(location.pathname) ?? "")) {
    const field = part.querySelector(`.field [name="${CSS.escape(name)}"]:not([type=password])`);
    if (field) field.value = value;
  }
  part.addEventListener("submit", () => sessionStorage.removeItem(location.pathname));
}

async function refresh() {
  const { response, page } = await fetchPage(main.dataset.address);
  if (response.status === 404 && !isLeaving) location.reload();
  if (!response.ok) return;
  for (const region of page.querySelectorAll("[data-live]")) {
    const shown = document.getElementById(region.id);
    if (shown && shown.dataset.live !== region.dataset.live) patch(shown, region);
  }
  if (!page.querySelector("[data-working]")) main.removeAttribute("data-working");
}

async function follow() {
  for (let pause = 400; main.matches("[data-working]"); pause = Math.min(1.2 * pause, 4000)) {
    await new Promise((resume) => setTimeout(resume, pause));
    if (!document.hidden) await refresh().catch(() => {}); // The service may be restarting.
  }
}

// A page that the browser kept in memory may show what this person can no longer see.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted && document.body.matches("[data-signed-in]")) {
    document.body.hidden = true;
    location.reload();
  }
  setTimeout(offerRemoval); // By then the browser has put chosen files back, if it will.
});
addEventListener("hashchange", revealTarget);
addEventListener("hashchange", fillFromLink);

// A refused form answers at the form's address. Reloading should show the page, and not send the form again.
if (document.querySelector("[data-refused]") && main.dataset.address.split("?")[0] !== location.pathname) {
  history.replaceState(null, "", main.dataset.address);
}
document.documentElement.classList.toggle("can-copy", !!navigator.clipboard);
fillFromLink();
revealTarget();
goToError();
follow();
