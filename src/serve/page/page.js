// The models with their rates, and a picture's findings. Names and labels come from other people's files, so they reach
// the document only as text nodes.
const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function say(id, text, bad = false) {
  Object.assign(byId(id), { textContent: text, className: bad ? "bad" : "" });
}

async function call(path, options = {}) {
  const token = byId("token").value.trim();
  const response = await fetch(path, { ...options, headers: token ? { Authorization: `Bearer ${token}` } : {} });
  if (response.status === 401) byId("sign-in").hidden = false;
  const body = await response.json();
  if (!response.ok) throw new Error(response.status === 401 ? "Enter the server's token." : body.error);
  return body;
}

const pathOf = ({ name, version }) => `v2/models/${encodeURIComponent(name)}/versions/${version}`;

// The table

const earlier = new Map(); // the counts at the last look, by path

function rates(path, statistics) {
  const { success, fail } = statistics.inference_stats;
  const now = { time: performance.now(), ...success, rows: statistics.inference_count, runs: statistics.execution_count };
  const then = earlier.get(path)?.count <= now.count ? earlier.get(path) : now;
  earlier.set(path, now);
  const mean = (total, count, digits) => (count > 0 ? (total / count).toFixed(digits) : "–");
  return [
    mean(now.count - then.count, (now.time - then.time) / 1000, 0),
    mean((now.ns - then.ns) / 1e6, now.count - then.count, 2),
    mean(now.rows - then.rows, now.runs - then.runs, 1),
    String(fail.count),
  ];
}

const ports = (list) =>
  element("td", "", ...list.map((port) => element("code", "", `${port.name} ${port.datatype} [${port.shape.join(", ")}]`)));

async function describe(entry, statistics) {
  const title = element("td", "", element("strong", "", entry.name));
  const counts = statistics.find(({ name, version }) => name === entry.name && version === entry.version);
  const reason = entry.reason ? [element("small", "bad", entry.reason)] : [];
  if (!counts) {
    title.append(element("small", "", entry.version ? `version ${entry.version}` : ""));
    return { row: element("tr", "", title, Object.assign(element("td", "", ...reason), { colSpan: 6 })) };
  }
  const path = pathOf(entry);
  const [metadata, { parameters }] = await Promise.all([call(path), call(`${path}/config`)]);
  title.append(element("small", "", `version ${entry.version} on ${parameters.device.string_value}`), ...reason);
  const numbers = rates(path, counts).map((text) => element("td", "number", text));
  const task = parameters.task?.string_value;
  return {
    row: element("tr", "", title, ports(metadata.inputs), ports(metadata.outputs), ...numbers),
    option: task && new Option(`${entry.name} ${entry.version} (${task})`, `${path}/${task}`),
  };
}

// Replacing what has not changed would close an open list and drop a selection of text.
function update(parent, children) {
  while (parent.children.length > children.length) parent.lastElementChild.remove();
  children.forEach((child, i) => {
    if (!parent.children[i]) parent.append(child);
    else if (!child.isEqualNode(parent.children[i])) parent.children[i].replaceWith(child);
  });
}

async function refresh() {
  try {
    const [server, index, statistics] = await Promise.all([
      call("v2"),
      call("v2/repository/index", { method: "POST" }),
      call("v2/models/stats"),
    ]);
    const models = await Promise.all(index.map((entry) => describe(entry, statistics.model_stats)));
    update(byId("models"), models.map(({ row }) => row));
    update(byId("model"), models.flatMap(({ option }) => option || []));
    byId("trial").hidden = !byId("model").length;
    byId("limit").hidden = !byId("model").value.endsWith("/detect");
    say("state", `version ${server.version}${index.length ? "" : "; the folder has no models"}`);
  } catch (error) {
    say("state", error instanceof TypeError ? "The server does not answer." : error.message, true);
  }
  setTimeout(refresh, 1000);
}

// The picture

const MAX_LISTED = 200;
const colourOf = (finding) => `hsl(${(finding.class * 137 + 25) % 360} 85% 62%)`;
const nameOf = (finding) => finding.label ?? `class ${finding.class}`;

function draw(bitmap, detections) {
  const canvas = byId("picture");
  const scale = Math.min((byId("drop").clientWidth - 16) / bitmap.width, 560 / bitmap.height);
  const [width, height] = [bitmap.width * scale, bitmap.height * scale];
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio, hidden: false });
  canvas.style.width = `${width}px`;
  byId("hint").hidden = true;
  const context = Object.assign(canvas.getContext("2d"), { lineWidth: 2, font: "13px system-ui", textBaseline: "top" });
  context.scale(devicePixelRatio, devicePixelRatio);
  context.drawImage(bitmap, 0, 0, width, height);
  for (const finding of detections.toReversed()) {
    const [x1, y1, x2, y2] = finding.box.map((value) => value * scale);
    const text = `${nameOf(finding)} ${finding.score.toFixed(2)}`;
    const room = context.measureText(text).width + 6;
    const [left, top] = [Math.max(Math.min(x1 - 1, width - room), 0), Math.max(y1 - 17, 0)];
    context.strokeStyle = context.fillStyle = colourOf(finding);
    context.strokeRect(x1, y1, x2 - x1, y2 - y1);
    context.fillRect(left, top, room, 17);
    context.fillStyle = "black";
    context.fillText(text, left + 3, top + 2);
  }
}

function list(finding) {
  const item = element("li", "", element("span", "", nameOf(finding)), element("span", "number", finding.score.toFixed(3)));
  item.style.borderColor = colourOf(finding);
  return item;
}

let chosen = null;
let attempts = 0;

async function attempt(file) {
  if (!file) return;
  chosen = file;
  const own = ++attempts;
  const score = byId("model").value.endsWith("/detect") && byId("score").value;
  say("verdict", "Working. A model's first picture takes a build.");
  byId("findings").replaceChildren();
  try {
    const result = await call(byId("model").value + (score ? `?score=${score}` : ""), { method: "POST", body: file });
    const bitmap = await createImageBitmap(file);
    if (own !== attempts) return;
    const findings = result.detections ?? result.classes;
    draw(bitmap, result.detections ?? []);
    byId("findings").replaceChildren(...findings.slice(0, MAX_LISTED).map(list));
    say("verdict", `${file.name}: ${result.detections ? `${findings.length} found` : "the best classes"}`);
  } catch (error) {
    if (own !== attempts) return;
    byId("picture").hidden = true;
    byId("hint").hidden = false;
    say("verdict", `${file.name}: ${error.message}`, true);
  }
}

byId("file").addEventListener("change", (event) => attempt(event.target.files[0]));
for (const id of ["model", "score"]) byId(id).addEventListener("change", () => attempt(chosen));
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  if (byId("model").length) attempt(event.dataTransfer.files[0]);
});
refresh();
