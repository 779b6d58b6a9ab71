// Every page works without this. It adds copy buttons, and follows work in progress.

export async function parse(response) {
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

function offerCopying() {
  for (const button of document.querySelectorAll("[data-copy]")) button.hidden = !navigator.clipboard;
}

document.addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-copy]")) return;
  await navigator.clipboard.writeText(target.previousElementSibling.textContent);
  target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy"), 1500);
});

async function refresh() {
  const response = await fetch(location.href, { headers: { Accept: "text/html" } });
  if (response.status === 404) location.reload();
  if (!response.ok) return;
  const fresh = await parse(response);
  for (const region of fresh.querySelectorAll("[data-live]")) {
    const shown = document.getElementById(region.id);
    if (shown.dataset.live !== region.dataset.live) shown.replaceWith(region);
  }
  document.querySelector("main").toggleAttribute("data-working", !!fresh.querySelector("[data-working]"));
  offerCopying();
}

async function follow() {
  for (let pause = 400; document.querySelector("[data-working]"); pause = Math.min(1.2 * pause, 4000)) {
    await new Promise((resume) => setTimeout(resume, pause));
    if (!document.hidden) await refresh().catch(() => {}); // the service may be restarting
  }
}

offerCopying();
follow();
