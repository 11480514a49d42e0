// Builds the page, and keeps it in step with the address.
//
// A control never changes the page itself. It calls `go`, which writes the new view into the address and
// has every part update itself from the model. Back, reload and a shared link take the same path.

import { readData } from "./data.js";
import { add, keepingFocus, makeContainer } from "./dom.js";
import { addGraph } from "./graph.js";
import { addTitle, addToolbar } from "./header.js";
import { addLabels } from "./labels.js";
import { Model } from "./model.js";
import { addPanel } from "./panel.js";
import { addStatus } from "./status.js";
import { addStrip } from "./strip.js";
import { addFunctionTable } from "./table.js";
import { fromAddress, toAddress } from "./view.js";

/** @type {() => void} */
function main() {
  const data = readData();
  const model = new Model(data, fromAddress(data, location.hash));

  /** @type {import("./view.js").Go} */
  function go(change, isNewStep = true) {
    const before = toAddress(data, model.view);
    model.view = { ...model.view, ...change };
    update();
    // This comes last because it can fail, as it does in a mail program's preview.
    const address = toAddress(data, model.view);
    if (address !== before) history[isNewStep ? "pushState" : "replaceState"](null, "", address);
  }

  const page = add(makeContainer(), "div", { className: "page" });
  addTitle(page, model);
  const parts = [addToolbar(page, model, go)];
  const strips = add(page, "div", { id: "strips" });
  parts.push(addStrip(strips, model, go, "time"), addStrip(strips, model, go, "latency"), addStatus(page, model, go));
  const graph = addGraph(page, model, go);
  const details = add(page, "div", { id: "details" });
  // The graph is last, since it takes the room that the others leave.
  parts.push(addFunctionTable(details, model, go), addPanel(details, model, go), addLabels(details, model, go), graph);

  /** @type {() => void} */
  function update() {
    keepingFocus(() => parts.forEach((part) => part()));
    model.prepare();
  }

  window.onpopstate = window.onpageshow = () => {
    model.view = fromAddress(data, location.hash);
    update();
  };
  update();
}

main();
