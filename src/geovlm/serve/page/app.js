// The page is a client of the public API. Text from the user or the model is only ever set as textContent.

const byId = (id) => document.getElementById(id);
let sceneId = null;
let history = [];
let busy = false;

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

async function post(path, body) {
  const response = await fetch(path, {
    method: "POST",
    body: body instanceof FormData ? body : JSON.stringify(body),
  });
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

// Runs one task at a time, and shows what it is doing and for how long.
async function working(doing, task) {
  if (busy) return;
  const status = byId("status");
  const start = Date.now();
  const seconds = () => Math.round((Date.now() - start) / 1000);
  const show = () => (status.textContent = `${doing}… ${seconds()} s`);
  const clock = setInterval(show, 500);
  busy = byId("controls").disabled = true;
  status.className = "note busy";
  show();
  try {
    await task((now) => (doing = now));
    Object.assign(status, { className: "note", textContent: `Done in ${seconds()} s.` });
  } catch (error) {
    Object.assign(status, { className: "note error", textContent: error.message });
  }
  clearInterval(clock);
  busy = false;
  byId("controls").disabled = !sceneId;
  byId("question").focus();
}

async function openScene(files) {
  const form = new FormData();
  for (const file of files) form.append("files", file);
  if (byId("count").value) form.append("frames", byId("count").value);
  const scene = await (await post("v1/scenes", form)).json();
  [sceneId, history] = [scene.id, []];
  for (const id of ["frames", "messages", "gates-note"]) byId(id).replaceChildren();
  byId("frames-bar").hidden = byId("gates").checked = false;
  scene.frames.forEach((frame, number) => {
    const figure = add(byId("frames"), "figure");
    add(figure, "img", { src: frame.image, alt: `Frame ${number}` });
    add(figure, "figcaption", { textContent: number + (frame.seconds === null ? "" : ` · ${frame.seconds.toFixed(1)} s`) });
  });
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (pending + read.value).split("\n\n");
    pending = lines.pop();
    for (const line of lines) if (line !== "data: [DONE]") yield JSON.parse(line.slice("data: ".length));
  }
}

function geometryNote(result) {
  if (result.triggered) {
    const asked = `Asked for geometry${result.used_geometry ? "" : ", and was refused"}`;
    return result.reasoning ? `${asked}: ${result.reasoning}` : asked;
  }
  if (result.used_geometry) return "With geometry";
  return result.trigger_probability === null ? "Without geometry" : "Did not ask for geometry";
}

async function streamAnswer(row, messages, geometry, onText) {
  const response = await post("v1/chat/completions", { scene_id: sceneId, messages, geometry, stream: true });
  const answer = add(row, "div", { className: "answer" });
  const [note, text] = [add(answer, "div", { className: "note" }), add(answer, "div", { className: "text" })];
  for await (const chunk of events(response)) {
    if (chunk.error) throw new Error(chunk.error.message);
    onText();
    text.textContent += chunk.choices[0].delta.content ?? "";
    answer.scrollIntoView({ block: "nearest" });
    if (chunk.choices[0].finish_reason) {
      note.textContent = geometryNote(chunk);
      return { text: text.textContent, usedGeometry: chunk.used_geometry };
    }
  }
  throw new Error("The answer was cut off.");
}

async function ask(question, row, doing) {
  const messages = [...history, { role: "user", content: question }];
  const answer = await streamAnswer(row, messages, "auto", () => doing("Answering"));
  history = [...messages, { role: "assistant", content: answer.text }];
  if (answer.usedGeometry && byId("compare").checked) {
    doing("Answering with geometry off");
    await streamAnswer(row, messages, "off", () => {});
  }
}

async function locate(description, row) {
  const found = await (await post(`v1/scenes/${sceneId}/locate`, { description })).json();
  const metres = (start) => found.bbox_3d.slice(start, start + 3).map((number) => number.toFixed(2));
  const answer = add(row, "div", { className: "answer" });
  add(answer, "div", { textContent: `At (${metres(0).join(", ")}), and ${metres(3).join(" × ")} m in size` });
  add(answer, "div", { className: "note", textContent: `In the ${found.coordinates}. Intrinsics: ${found.camera.origin}.` });
  await add(answer, "img", { src: found.image, alt: `The box on frame ${found.frame}` }).decode();
  answer.scrollIntoView({ block: "nearest" });
}

async function showGates() {
  const { gates, filled } = await (await post(`v1/scenes/${sceneId}/gates`, {})).json();
  const values = gates.flat(2);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  gates.forEach((rows, number) => {
    const canvas = add(byId("frames").children[number], "canvas", { width: rows[0].length, height: rows.length });
    [canvas.style.width, canvas.style.height] = filled[number].map((share) => `${100 / share}%`);
    const pen = canvas.getContext("2d");
    rows.forEach((row, y) => row.forEach((gate, x) => {
      const share = (gate - low) / (high - low || 1);
      pen.fillStyle = `rgb(${20 + 235 * share} ${20 + 200 * share} ${110 - 90 * share} / 0.55)`;
      pen.fillRect(x, y, 1, 1);
    }));
  });
  byId("gates-note").textContent =
    `How much geometry each token takes, averaged over layers: from ${low.toFixed(2)} (blue) to ${high.toFixed(2)} (yellow).`;
}

byId("form").onsubmit = (event) => {
  event.preventDefault();
  const text = byId("question").value;
  const locating = event.submitter?.value === "locate";
  byId("question").value = "";
  add(byId("messages"), "div", { className: "question", textContent: locating ? `Locate: ${text}` : text }).scrollIntoView({ block: "nearest" });
  const row = add(byId("messages"), "div", { className: "answers" });
  const first = history.length ? "Thinking" : "Encoding the scene, once";
  working(locating ? "Locating" : first, (doing) => (locating ? locate(text, row) : ask(text, row, doing)));
};

byId("gates").onclick = (event) => {
  if (busy) return event.preventDefault();
  document.querySelectorAll("figure canvas").forEach((canvas) => canvas.remove());
  byId("gates-note").textContent = "";
  if (event.target.checked) working("Reading the gates", showGates);
};

const openFiles = (files) => files.length && working("Reading the frames", () => openScene(files));
byId("choose").onclick = () => byId("files").click();
byId("files").onchange = (event) => {
  openFiles([...event.target.files]);
  event.target.value = "";
};
byId("example").onclick = () =>
  working("Reading the frames", async () => {
    await openScene([await (await fetch("room.mp4")).blob()]);
    byId("question").value = "What colour is the sofa?";
  });
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  byId("drop").classList.toggle("over", event.type === "dragover");
  if (event.type === "drop") openFiles([...event.dataTransfer.files]);
};

const [model] = (await (await fetch("v1/models")).json()).data;
const untrained = model.method !== "none" && !model.trained ? " · its fusion is untrained, so geometry does not help yet" : "";
byId("model").textContent = `${model.id} · method ${model.method}${untrained}`;
byId("gates-option").hidden = !model.has_token_gates;
byId("compare-option").hidden = model.method === "none";
