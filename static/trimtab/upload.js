// Sends the upload form to the API and shows how far it is. The page stays, so nothing typed is lost.
"use strict";

(() => {
  const form = document.getElementById("upload");
  const fields = form.elements;
  const problem = document.getElementById("upload-problem");
  const progress = document.getElementById("upload-progress");
  const button = form.querySelector("button");
  const mebibytes = (bytes) => `${(bytes / 2 ** 20).toFixed(1)} MiB`;

  function showProgress({ loaded, total }) {
    progress.hidden = false;
    progress.querySelector("progress").value = loaded / total;
    progress.querySelector("p").textContent =
      loaded < total ? `${mebibytes(loaded)} of ${mebibytes(total)}` : "Sent. The server is storing it.";
  }

  function showErrors(errors) {
    for (const note of form.querySelectorAll(".error")) note.remove();
    for (const field of fields) field.removeAttribute("aria-invalid");
    const general = [];
    for (const [name, said] of Object.entries(errors)) {
      const text = [said].flat().join(" ");
      const field = fields.namedItem(name);
      if (!field) {
        general.push(text);
        continue;
      }
      field.setAttribute("aria-invalid", "true");
      field.after(Object.assign(document.createElement("p"), { className: "error", role: "alert", textContent: text }));
    }
    Object.assign(problem, { textContent: general.join(" "), hidden: !general.length });
    form.querySelector("[aria-invalid]")?.focus();
  }

  function errorsOf(xhr) {
    if (xhr.status === 201) return {};
    if (!xhr.status) return { detail: "The connection broke before the server answered. Try again." };
    const type = xhr.getResponseHeader("Content-Type") ?? "";
    if (type.startsWith("application/json")) return JSON.parse(xhr.responseText);
    return { detail: type.startsWith("text/plain") ? xhr.responseText : `The server answered HTTP ${xhr.status}.` };
  }

  // Resolves to the errors by field. The file goes last, so that the server can judge the rest first.
  function send(file) {
    const body = new FormData(form);
    body.delete("csrfmiddlewaretoken");
    body.delete("file");
    const xhr = new XMLHttpRequest();
    if (file) {
      body.append("file", file);
      xhr.upload.addEventListener("progress", showProgress);
    }
    xhr.open("POST", form.action);
    xhr.setRequestHeader("X-CSRFToken", fields.csrfmiddlewaretoken.value);
    xhr.send(body);
    return new Promise((resolve) => xhr.addEventListener("loadend", () => resolve(errorsOf(xhr))));
  }

  // A browser shows no answer until it has sent the whole file, so the fields are tried without it first.
  async function upload(file) {
    if (file.size > Number(fields.file.dataset.mostBytes)) return { file: `This file is too large: ${mebibytes(file.size)}.` };
    const errors = await send(null);
    delete errors.file;
    return Object.keys(errors).length ? errors : send(file);
  }

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    showErrors({});
    button.disabled = true;
    const errors = await upload(fields.file.files[0]);
    button.disabled = false;
    if (!Object.keys(errors).length) return location.assign(form.dataset.then);
    progress.hidden = true;
    showErrors(errors);
  });

  fields.file.addEventListener("change", async () => {
    const [file] = fields.file.files;
    if (!file) return;
    fields.namedItem("name").value ||= file.name.replace(/\.(qcow2|img|raw)$/i, "");
    const start = new Uint8Array(await file.slice(0, 4).arrayBuffer());
    fields.format.value = String.fromCharCode(...start) === "QFI\xfb" ? "qcow2" : "raw";
  });

  addEventListener("beforeunload", (event) => button.disabled && event.preventDefault());
})();
