// The text and images that show in the window, as nested {text, box, words}, {src, alt, box} and {children}.
(() => {
  const MAX_DEPTH = 100;
  // Scripts that are written without spaces are masked a character at a time.
  const WORD = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]|[^\s\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]+/gu;
  const UNWRITTEN_INPUTS = ["checkbox", "color", "file", "hidden", "image", "password", "radio", "range"];

  // Hit testing, which tells what is clipped or covered, passes over whatever ignores the mouse.
  const sheet = new CSSStyleSheet();
  sheet.replaceSync("* { pointer-events: auto !important }");
  document.adoptedStyleSheets = [...document.adoptedStyleSheets, sheet];

  const isShown = (element) => element.checkVisibility({ opacityProperty: true, visibilityProperty: true });

  function isOpaque(element) {
    const style = getComputedStyle(element);
    const isFilled = element.localName === "img" || style.backgroundColor.startsWith("rgb(");
    return isFilled && style.opacity === "1" && isShown(element);
  }

  // The part of a rectangle that is in the window, if its element can be seen at the middle of it.
  function visibleBox(rect, element) {
    const [x0, y0] = [Math.max(rect.left, 0), Math.max(rect.top, 0)];
    const [x1, y1] = [Math.min(rect.right, innerWidth), Math.min(rect.bottom, innerHeight)];
    if (x1 - x0 < 1 || y1 - y0 < 2) return null;
    if (element.localName !== "img" && (x1 - x0) * (y1 - y0) < (rect.width * rect.height) / 2) return null;
    const stack = element.getRootNode().elementsFromPoint((x0 + x1) / 2, (y0 + y1) / 2);
    const place = stack.indexOf(element);
    if (place < 0 || stack.slice(0, place).some(isOpaque)) return null;
    return [Math.floor(x0), Math.floor(y0), Math.ceil(x1), Math.ceil(y1)];
  }

  const around = (boxes) =>
    boxes.reduce((all, box) => all.map((edge, side) => (side < 2 ? Math.min : Math.max)(edge, box[side])));

  function textNode(node, element) {
    if (!isShown(element)) return null;
    const [range, words] = [document.createRange(), []];
    let [text, end] = ["", 0];
    for (const match of node.data.matchAll(WORD)) {
      range.setStart(node, match.index);
      range.setEnd(node, match.index + match[0].length);
      const boxes = [...range.getClientRects()].map((rect) => visibleBox(rect, element)).filter(Boolean);
      if (!boxes.length) continue;
      words.push(...boxes.map((box) => ({ box })));
      text += (text && match.index > end ? " " : "") + match[0];
      end = range.endOffset;
    }
    return text ? { text, box: around(words.map((word) => word.box)), words } : null;
  }

  // What an image or a form's field shows, which is in no text node.
  function contentOf(element) {
    switch (element.localName) {
      case "img": {
        const address = element.currentSrc || element.src;
        const name = /^https?:/.test(address) && address.split(/[?#]/)[0].split("/").pop();
        return { src: name ? decoded(name) : "image", alt: element.alt.trim().replace(/\s+/g, " ") };
      }
      case "select":
        return { text: element.selectedOptions[0]?.label ?? "" };
      case "input":
      case "textarea":
        return { text: UNWRITTEN_INPUTS.includes(element.type) ? "" : element.value || element.placeholder };
    }
    return null;
  }

  function decoded(name) {
    try {
      return decodeURIComponent(name);
    } catch {
      return name;
    }
  }

  function childrenOf(element) {
    const slotted = element.assignedNodes?.({ flatten: true });
    return slotted?.length ? slotted : [...(element.shadowRoot ?? element).childNodes];
  }

  // `holder` is the nearest element around the node that has a box of its own.
  function simplified(node, holder) {
    if (node.nodeType === Node.TEXT_NODE) return textNode(node, holder);
    if (node.nodeType !== Node.ELEMENT_NODE) return null;
    const { display } = getComputedStyle(node);
    if (display === "none") return null;
    const content = contentOf(node);
    if (content) {
      const box = isShown(node) && visibleBox(node.getBoundingClientRect(), node);
      return box && (content.src || content.text.trim()) ? { ...content, box } : null;
    }
    const inner = display === "contents" ? holder : node;
    const children = childrenOf(node).map((child) => simplified(child, inner)).filter(Boolean);
    return children.length > 1 ? { children } : (children[0] ?? null);
  }

  const depthOf = (node) => 1 + (node?.children ?? []).reduce((most, one) => Math.max(most, depthOf(one)), 0);

  const tree = document.body && simplified(document.body, document.documentElement);
  if (depthOf(tree) > MAX_DEPTH) throw new Error(`it is nested more than ${MAX_DEPTH} deep`);
  return JSON.stringify(tree);
})();
