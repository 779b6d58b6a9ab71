// Shows how the chosen file would be read, and keeps the file when an upload is refused.
import { parse } from "./page.js";

const form = document.getElementById("upload");
const LARGE_FILE = 32 * 2 ** 20;
let latest = 0;

function say(text, className) {
  const line = Object.assign(document.createElement("p"), { className, textContent: text });
  line.setAttribute("role", className === "alert" ? "alert" : "status");
  document.getElementById("problem").replaceChildren(line);
}

async function send(path, regions) {
  const mine = ++latest;
  const reading = document.getElementById("reading");
  reading.setAttribute("aria-busy", "true");
  try {
    const response = await fetch(path, { method: "POST", body: new FormData(form), headers: { Accept: "text/html" } });
    if (response.redirected) return location.assign(response.url);
    const fresh = await parse(response);
    if (mine !== latest) return;
    if (!fresh.getElementById("upload")) return say(fresh.querySelector(".alert").textContent, "alert");
    const focused = document.activeElement.id;
    for (const id of response.ok ? regions : ["problem"]) {
      document.getElementById(id).replaceChildren(...fresh.getElementById(id).childNodes);
    }
    if (focused) document.getElementById(focused)?.focus();
  } catch {
    say("The file could not be sent. Check its size and the connection, then try again.", "alert");
  } finally {
    if (mine === latest) reading.removeAttribute("aria-busy");
  }
}

function changed({ target }) {
  const [file] = form.elements.file.files;
  if (target.name === "file") {
    for (const box of form.querySelectorAll("#reading table input")) box.checked = false; // another file's columns
  }
  if (!file || ["name", "public", "references"].includes(target.name)) return;
  if (file.size > LARGE_FILE) say("Reading a large file. Each change sends it again.", "caution");
  send("/upload/preview", ["problem", "reading"]);
}

if (form) {
  const drop = form.querySelector(".drop");
  form.addEventListener("change", changed);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const button = form.querySelector("button");
    button.disabled = true;
    await send(form.action, ["problem"]);
    button.disabled = false;
    form.querySelector(".alert")?.scrollIntoView({ block: "nearest" });
  });
  document.addEventListener("dragover", (event) => {
    event.preventDefault();
    drop.classList.add("over");
  });
  document.addEventListener("dragleave", () => drop.classList.remove("over"));
  document.addEventListener("drop", (event) => {
    event.preventDefault();
    drop.classList.remove("over");
    if (!event.dataTransfer.files.length) return;
    form.elements.file.files = event.dataTransfer.files;
    changed({ target: form.elements.file });
  });
}
