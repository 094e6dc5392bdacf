// Swagger UI has a dark theme, but does not follow the system's choice by itself.
const dark = matchMedia("(prefers-color-scheme: dark)");
const followScheme = () => document.documentElement.classList.toggle("dark-mode", dark.matches);
dark.addEventListener("change", followScheme);
followScheme();

const docs = document.getElementById("docs");
SwaggerUIBundle({
  domNode: docs,
  url: docs.dataset.schema,
  docExpansion: "none", // with every group open, the routes are too many to find one
  defaultModelsExpandDepth: -1,
  syntaxHighlight: false, // its numbers are too faint to read
  validatorUrl: null, // it would send the schema to another site
  requestInterceptor(request) {
    request.headers["X-CSRFToken"] = docs.dataset.csrf;
    return request;
  },
});

// Swagger UI leaves its dialog's close button unnamed, and its scrolling answers out of a keyboard's reach.
new MutationObserver(() => {
  for (const button of docs.querySelectorAll(".close-modal")) button.ariaLabel = "Close";
  for (const answer of docs.querySelectorAll("pre.microlight")) answer.tabIndex = 0;
}).observe(docs, { childList: true, subtree: true });
