# Generated pictures of one shape each. They come with the easy-vqa package.
defaults: [/shared/vqa_data, _self_]
_target_: normscope.families.vqa.datasets.easy_vqa.load
image_size: [64, 64]
shift: 4
flip: true
