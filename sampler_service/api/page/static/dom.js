// Making elements. A string always becomes a text node, so no text of a user's or a model's is read as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const strong = (text) => element("strong", {}, text);
