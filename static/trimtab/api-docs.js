const docs = document.getElementById("docs");
SwaggerUIBundle({
  domNode: docs,
  url: docs.dataset.schema,
  docExpansion: "none", // with every group open, the routes are too many to find one
  defaultModelsExpandDepth: -1,
  validatorUrl: null, // it would send the schema to another site
  requestInterceptor(request) {
    request.headers["X-CSRFToken"] = docs.dataset.csrf;
    return request;
  },
});
