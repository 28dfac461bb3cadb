// In a notebook's frame: replaces this document with the page that the script element holds, gzipped and in base64.

const packedPage = Uint8Array.from(atob(document.currentScript.dataset.page), (letter) => letter.charCodeAt(0));
new Response(new Blob([packedPage]).stream().pipeThrough(new DecompressionStream("gzip"))).text().then((page) => {
  document.open();
  document.write(page);
  document.close();
});
