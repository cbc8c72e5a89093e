import pytest
import torch
from safetensors.torch import load_file
from skimage.metrics import structural_similarity

from edgedenoise import Error
from edgedenoise.training.losses import activations, adversarial, flat_field, perceptual, pixel
from edgedenoise.training.recipe import PerceptualSettings
from support import create_test_image


def test_ssim_matches_scikit_image():
    torch.manual_seed(0)
    first = torch.from_numpy(create_test_image(160, 160) / 255).permute(2, 0, 1)[None].float()
    second = (first + torch.randn_like(first) / 20).clamp(0, 1)
    options = {"data_range": 1, "channel_axis": 0, "gaussian_weights": True, "use_sample_covariance": False}
    expected = structural_similarity(first[0].numpy(), second[0].numpy(), **options)
    assert pixel.compute_ssim(first, second).item() == pytest.approx(
        expected, abs=0.005
    )  # torchmetrics pads the border, and scikit-image crops it.


def test_bayer_loss_is_the_log_mse_of_the_linear_bggr_samples():
    target = torch.full((1, 3, 8, 8), 0.5)
    pixels = torch.zeros_like(target)
    pixels[:, 2, ::2, ::2], pixels[:, 0, 1::2, 1::2] = 0.7, -0.5
    pixels[:, 1, ::2, 1::2] = pixels[:, 1, 1::2, ::2] = 0.5
    expected_mse = ((0.49 - 0.25) ** 2 + (-0.25 - 0.25) ** 2) / 4
    assert pixel.compute_bayer_log_mse(pixels, target).exp().item() == pytest.approx(expected_mse, rel=1e-3)


@pytest.mark.parametrize(("level", "output"), [(0.0, -0.1), (1.0, 1.1)])
def test_bayer_loss_ignores_overshoot_of_black_and_white(level, output):
    target, pixels = torch.full((1, 3, 8, 8), level), torch.full((1, 3, 8, 8), output, requires_grad=True)
    loss = pixel.compute_bayer_log_mse(pixels, target)
    loss.backward()
    assert loss.isfinite() and not pixels.grad.any()


def test_dead_relu_loss_affects_only_inactive_channels():
    torch.manual_seed(0)
    values = (torch.randn(4, 2, 8, 8) + torch.tensor([0.0, -5.0])[:, None, None]).requires_grad_()
    activations.compute_dead_relu_loss(values).backward()
    assert not values.grad[:, 0].any() and values.grad[:, 1].sum() < 0


def test_each_adversarial_loss_updates_one_network():
    torch.manual_seed(0)
    discriminator, target = adversarial.Discriminator(8), torch.full((2, 3, 32, 32), 0.5)
    fake, optimizer = torch.rand_like(target).requires_grad_(), torch.optim.Adam(discriminator.parameters(), 0.01)
    for _ in range(30):
        optimizer.zero_grad()
        discriminator.compute_discriminator_loss(fake, target).backward()
        optimizer.step()
    assert fake.grad is None
    assert discriminator.compute_generator_loss(fake) > 2 * discriminator.compute_generator_loss(target)
    optimizer.zero_grad()
    discriminator.compute_generator_loss(fake).backward()
    assert fake.grad.any() and all(weight.grad is None for weight in discriminator.parameters())


def test_the_real_vgg16_recognises_a_cat():
    import skimage.data
    import skimage.transform

    try:
        path = perceptual.find_weights("timm/vgg16.tv_in1k", download=True)
    except Error as error:
        pytest.skip(str(error))
    cat = torch.from_numpy(skimage.transform.resize(skimage.data.chelsea()[:, 70:370], (224, 224))).float()
    x, head = perceptual.Vgg(path)(cat.permute(2, 0, 1)[None], ["pool5"])[0].flatten(), load_file(path)
    for name in ("pre_logits.fc1", "pre_logits.fc2", "head.fc"):
        x = (head[f"{name}.weight"].flatten(1) @ x + head[f"{name}.bias"]).relu()
    assert 281 <= x.argmax() <= 285  # ImageNet's house cats.
    with pytest.raises(Error, match="relu5_4"):
        perceptual.PerceptualLoss(PerceptualSettings(str(path)), False, torch.device("cpu"))


def test_defective_pixel_loss_counts_only_masked_pixels():
    mask, at_defect, elsewhere = torch.zeros(1, 32, 32), torch.zeros(1, 3, 32, 32), torch.zeros(1, 3, 32, 32)
    mask[0, 5, 7], at_defect[..., 5, 7], elsewhere[..., 20, 20] = 1, 0.1, 0.1
    assert pixel.PixelLosses(at_defect, 0 * at_defect).compute_defective_pixel_loss(mask) > 5
    assert pixel.PixelLosses(elsewhere, 0 * at_defect).compute_defective_pixel_loss(mask) == 0


def test_flat_field_loss_counts_bias_and_block_artefacts_but_not_noise():
    torch.manual_seed(0)
    noise, is_flat = torch.randn(1, 3, 512, 512) * 10 / 255, torch.ones(1)
    assert flat_field.compute_flat_field_loss(noise, is_flat, 1) < 0.2
    assert flat_field.compute_flat_field_loss(noise + 4 / 255, is_flat, 1) > 3.5
    assert flat_field.compute_flat_field_loss(noise + torch.tensor([1.0, -1.0]).repeat(256) / 255, is_flat, 1) > 5
    assert flat_field.compute_flat_field_loss(noise + 4 / 255, 0 * is_flat, 1) == 0


def test_flat_field_loss_is_independent_of_the_flat_field_probability():
    error = torch.full((8, 3, 32, 32), 4 / 255)
    rare, frequent = (
        flat_field.compute_flat_field_loss(error, (torch.arange(8) < count).float(), count / 8) for count in (1, 3)
    )
    assert float(rare) == pytest.approx(float(frequent))


def test_flat_field_loss_discounts_a_large_bias():
    biases = torch.tensor([5.0, 50.0], requires_grad=True)
    error = (biases / 255).view(2, 1, 1, 1).expand(2, 3, 32, 32)
    flat_field.compute_flat_field_loss(error, torch.ones(2), 1).backward()
    assert biases.grad[0] > 4 * biases.grad[1] > 0


def test_gate_loss_is_least_at_inverse_variance_weights():
    torch.manual_seed(0)
    clean = torch.full((4, 16, 32, 32), 0.5)
    cells, mean_of_three = clean + 0.1 * torch.randn_like(clean), clean + 0.1 / 3**0.5 * torch.randn_like(clean)
    gates = torch.linspace(0, 1, 21)
    losses = [activations.compute_gate_loss(gate.expand(4, 16, 16, 16), cells, mean_of_three, clean) for gate in gates]
    assert gates[torch.stack(losses).argmin()] == pytest.approx(3 / 4)


def test_response_mse_with_a_perfect_teacher_has_the_gradient_of_log_mse():
    torch.manual_seed(0)
    target = torch.rand(3, 3, 16, 16)
    image = (target + torch.randn_like(target) * torch.tensor([0.003, 0.03, 0.3])[:, None, None, None]).requires_grad_()
    losses = pixel.PixelLosses(image, target)
    terms = losses.compute_response_mse(target), losses.compute_log_mse()
    torch.testing.assert_close(*(torch.autograd.grad(term, image, retain_graph=True)[0] for term in terms))


def test_scene_weights_scale_each_scenes_gradient():
    torch.manual_seed(0)
    target, weights = torch.rand(2, 3, 16, 16), torch.tensor([1, 0.25])
    image = (target + 0.1 * torch.randn_like(target)).requires_grad_()

    def compute_gradient(scene_weights):
        losses = pixel.PixelLosses(image, target, scene_weights)
        loss = losses.compute_log_mse() + losses.compute_mean_error() + losses.compute_response_mse(target / 2)
        return torch.autograd.grad(loss, image)[0]

    torch.testing.assert_close(compute_gradient(weights), compute_gradient(1) * weights[:, None, None, None])
