// The keys of a widget's text boxes. `data-kind` is "code", "line" or "lines".

const INDENT = "    ";
let hasEscaped = false;

// Unlike setting the value, this keeps the undo history.
const insert = (text) => document.execCommand("insertText", false, text);
const lineBeforeCursor = (box) => box.value.slice(0, box.selectionStart).split("\n").at(-1);

element.addEventListener("keydown", (event) => {
  const box = event.target;
  const kind = box.dataset.kind;
  if (!kind || event.isComposing) return;
  const sends = event.ctrlKey || event.metaKey || (kind === "line" && !event.shiftKey);
  if (event.key === "Enter" && sends) {
    event.preventDefault();
    if (!event.repeat) box.form.querySelector("button").click();
  } else if (event.key === "Tab" && kind === "code" && !event.shiftKey && !hasEscaped) {
    event.preventDefault();
    box.selectionEnd = box.selectionStart;
    insert(INDENT);
  }
  hasEscaped = event.key === "Escape";
});

// A phone's keyboard does not name its keys, but it does say what they would write.
element.addEventListener("beforeinput", (event) => {
  const box = event.target;
  if (box.dataset.kind !== "code") return;
  const line = lineBeforeCursor(box);
  const isInIndent = /^( {4})+$/.test(line) && box.selectionStart === box.selectionEnd;
  if (event.inputType === "insertLineBreak") {
    event.preventDefault();
    insert("\n" + line.match(/^\s*/)[0] + (line.trimEnd().endsWith(":") ? INDENT : ""));
  } else if (event.inputType === "deleteContentBackward" && isInIndent) {
    box.selectionStart -= INDENT.length;
  }
});
