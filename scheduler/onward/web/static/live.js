// Keeps a live page up to date, without disturbing what the reader has opened, typed or selected.
(() => {
  "use strict";

  const REFRESH_MS = 1000;
  const live = () => document.getElementById("live");

  // The token is masked anew in every answer, so it is no sign of a change.
  const essence = (part) => part.outerHTML.replace(/name="_xsrf" value="[^"]*"/g, "");
  let shown = live() && essence(live());
  const toggled = new Map();

  function openTarget() {
    const target = document.getElementById(decodeURIComponent(location.hash.slice(1)));
    if (target instanceof HTMLDetailsElement) {
      target.open = true;
      toggled.set(target.id, true);
    }
  }

  function replaceWith(fresh) {
    const old = live();
    const focused = document.activeElement;
    const fields = [...old.querySelectorAll("input[id]")];
    const scrolls = [...old.querySelectorAll("[data-keep-scroll]")].map((one) => [one.id, one.scrollLeft, one.scrollTop]);
    old.replaceWith(fresh);
    for (const field of fields) document.getElementById(field.id)?.replaceWith(field);
    for (const [id, open] of toggled) document.getElementById(id)?.toggleAttribute("open", open);
    for (const [id, left, top] of scrolls) document.getElementById(id)?.scrollTo(left, top);
    if (fields.includes(focused)) focused.focus({preventScroll: true});
  }

  async function refresh() {
    if (!document.hidden) {
      try {
        const answer = await fetch(location.href);
        const fresh = new DOMParser().parseFromString(await answer.text(), "text/html").getElementById("live");
        live().classList.toggle("stale", !fresh);
        if (fresh && essence(fresh) !== shown && !String(getSelection())) {
          shown = essence(fresh);
          replaceWith(fresh);
        }
      } catch {
        live().classList.add("stale");
      }
    }
    if (live().hasAttribute("data-live")) setTimeout(refresh, REFRESH_MS);
  }

  document.addEventListener("click", (event) => {
    const details = event.target.closest("summary")?.parentElement;
    if (details?.id) toggled.set(details.id, !details.open);
    if (event.target.closest("[data-back]") && history.length > 1) {
      event.preventDefault();
      history.back();
    }
  });
  document.addEventListener("submit", (event) => {
    const question = event.target.dataset.confirm;
    if (question && !confirm(question)) event.preventDefault();
  });
  addEventListener("hashchange", openTarget);
  openTarget();
  if (live()?.hasAttribute("data-live")) setTimeout(refresh, REFRESH_MS / 4);
})();
