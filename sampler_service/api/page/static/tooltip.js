// The one tooltip, for the token that the pointer is over or that has the keyboard's focus.

import { byId } from "./dom.js";

const MARGIN = 8;
const box = byId("tooltip");
let owner = null;

function position() {
  if (!owner) return;
  const { left, top, bottom } = owner.getBoundingClientRect();
  const { clientWidth, clientHeight } = document.documentElement;
  const fitsBelow = bottom + box.offsetHeight + 2 * MARGIN <= clientHeight;
  box.style.left = `${Math.max(MARGIN, Math.min(left, clientWidth - box.offsetWidth - MARGIN))}px`;
  box.style.top = `${fitsBelow ? bottom + MARGIN : top - MARGIN - box.offsetHeight}px`;
}

export function showTooltip(target, nodes) {
  hideTooltip();
  owner = target;
  owner.setAttribute("aria-describedby", box.id);
  box.replaceChildren(...nodes);
  box.hidden = false;
  position();
}

export function hideTooltip() {
  owner?.removeAttribute("aria-describedby");
  owner = null;
  box.hidden = true;
}

addEventListener("scroll", position, { capture: true });
addEventListener("resize", position);
addEventListener("keydown", (event) => event.key === "Escape" && hideTooltip());
